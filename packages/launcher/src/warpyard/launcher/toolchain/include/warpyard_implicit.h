// nvcc includes cuda_runtime.h in every file, and that brings these from the host's C library.
#pragma once
#include <assert.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <time.h>
#if __cplusplus >= 201703L
#include <algorithm>
#include <limits>
#include <type_traits>
#include <utility>
#endif
