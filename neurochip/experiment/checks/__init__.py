"""Checks of a protocol against its tissue, before a run starts."""
