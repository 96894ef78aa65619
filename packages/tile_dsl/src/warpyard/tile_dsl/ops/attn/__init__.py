"""Attention: prompts, decoding, paged caches and gradients."""
