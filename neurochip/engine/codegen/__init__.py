"""The code generator: translates captured statements to Numba kernels, and lays out their data."""
