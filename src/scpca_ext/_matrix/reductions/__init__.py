"""What a pass over the blocks adds up."""
