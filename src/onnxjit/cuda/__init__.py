"""The CUDA provider: the compiler's primitives, kernels and plans, on an NVIDIA GPU."""
