"""What a trace holds: the life and origin of each block, and the file that stores them."""
