"""Handing parts of a model to other compilers. A session on the CPU alone imports none of this."""
