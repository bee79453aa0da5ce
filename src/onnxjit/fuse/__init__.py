"""Dividing a block's tensors into groups, each of which can be one kernel."""
