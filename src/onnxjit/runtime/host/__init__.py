"""Steps that run in Python, over NumPy arrays."""
