"""What the compiler makes of a model, as text or as a page."""
