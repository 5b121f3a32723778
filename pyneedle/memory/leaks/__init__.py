"""Which of the blocks that outlive a trace pile up, and what holds them."""
