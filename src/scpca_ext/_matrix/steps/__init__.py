"""What is done to each block as it is read."""
