"""Turning a block of tensors into steps: kernels, and the buffers between them."""
