"""`make check-gpu`: checks and times every CUDA path, on random models of real shapes. It downloads nothing."""
