// NVRTC has clock, clock64 and clock_t built in.
#pragma once
#include <stddef.h>
