"""Utilities that every layer shares: errors, validation, compilation, files and random numbers."""
