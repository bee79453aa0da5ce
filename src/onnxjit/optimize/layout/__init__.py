"""The transpose solver: choosing the order of every tensor's axes for the whole model at once."""
