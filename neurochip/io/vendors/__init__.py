"""Readers for acquisition systems. Neo decodes each format; these add the details that it drops.

Each module has `read_sources` and `read_trains`. Several use Neo's private block indexes, since
its public interface fills gaps, merges event lines and drops labels.
"""
