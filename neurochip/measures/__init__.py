"""Computes metrics and curves from a recording."""
