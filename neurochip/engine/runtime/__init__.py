"""The runtime library: the functions and types that generated kernels use."""
