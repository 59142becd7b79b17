"""What is done to each block as it is read.

A step is a frozen dataclass of arrays and numbers that is called with a block, so it can be inspected,
pickled and sent to a worker.
"""
