"""Builds the closed loop that a protocol describes, and runs it."""
