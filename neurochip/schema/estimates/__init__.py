"""Estimates of a protocol's activity and storage, computed from its settings alone."""
