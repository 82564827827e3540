"""The CUDA device: the kernels of pc_gpu.kernels, launched through CuPy."""
