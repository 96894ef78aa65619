"""Quantised layers for torch. Nothing else in the package imports torch."""
