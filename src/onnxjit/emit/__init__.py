"""The code around the kernels: each program's entry points, and the support that all share."""
