"""Quantised layers for torch, and their place in the loader of transformers."""

import torch  # noqa: F401  Its import registers these modules, so it must come before any of them starts to load.
