"""The CPU device: Numba kernels on a pool of threads."""
