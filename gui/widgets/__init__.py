"""The window process: the only package that imports Qt."""
