"""Launches the kernel of smooth.cu, and saves it as smooth.wyk in the working directory."""

from pathlib import Path

import numpy as np

from warpyard import launcher

smooth = launcher.PragmaKernel("smooth", Path(__file__).with_name("smooth.cu"), ["float"])

signal = np.random.default_rng(0).random(1000, np.float32)
x, y = launcher.to_device(signal), launcher.empty(1000, "float32")
smooth(1000, x, y)
np.testing.assert_allclose(y.numpy()[1:-1], np.convolve(signal, [1 / 3] * 3, "valid"), rtol=1e-6)

print("saved", smooth.build(1000, x, y).save("smooth.wyk"))
