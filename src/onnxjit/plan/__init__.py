"""Planning the order of the steps, their streams, where each buffer lies, and the checks."""
