"""Conversions between element types: generated device code, and the same rules in NumPy for the host."""

from warpyard.tile_dsl.casts.codec import bits_of, decode, encode, pack, unpack
from warpyard.tile_dsl.casts.convert import DeviceFunction, scalar_cast, tile_cast

__all__ = ["DeviceFunction", "bits_of", "decode", "encode", "pack", "scalar_cast", "tile_cast", "unpack"]
