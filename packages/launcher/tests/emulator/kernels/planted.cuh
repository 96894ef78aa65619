// Each kernel has a bug when BUG is 1, and is right when BUG is 0. It runs as two blocks of 128 threads.
// A line that the report must name ends in a comment with the kind of the report.
#include "hopper.cuh"
#define KERNEL(name) extern "C" __global__ void name(const int* in, int* out)
#define PAIR(name) extern "C" __global__ __cluster_dims__(2) void name(const int* in, int* out)
#define T threadIdx.x
#define B blockIdx.x
#define OUT out[B * 128 + T]
