"""Cortex, spinal cord and plasticity rules, as ordinary Brian2 models."""
