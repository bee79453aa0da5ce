"""What scripts/fuzz.py tries."""
