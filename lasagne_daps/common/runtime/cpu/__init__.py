"""The CPU back end: small generated C++ kernels, NumPy, and one thread for each core."""
