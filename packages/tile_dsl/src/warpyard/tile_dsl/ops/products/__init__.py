"""Products with low-bit weights and with experts.

A kernel is a main loop (`hopper` or `portable`) and one choice of each of three parts: a tile map (`tokens`), a source
of weights with its decoder (`weights`, `decoding`) and an epilogue (`output`). A `Recipe` names the choices.
"""
