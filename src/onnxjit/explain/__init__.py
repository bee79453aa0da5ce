"""What the compiler makes of a model, as text or as a page. None of it compiles any code."""
