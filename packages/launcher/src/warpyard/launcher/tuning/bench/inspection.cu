// The tuner's view of memory, so that no array has to visit the host. inspection.py mirrors these structs.

typedef unsigned long long u64;
typedef long long i64;

struct Array {
    char* base;
    i64 stride[16];  // in bytes, innermost first
};

enum Kind { EXACT, SINGLE, DOUBLE, TABLE };
enum Slot { WRONG, FIRST_FROM_END, UNWRITTEN, UNCHANGED, EXPONENTS, MAGNITUDES };

struct Job {
    i64 count, rank, bytes, kind, poisoned;
    u64 poison;
    double rtol, atol;
    const double* table;  // the value of every bit pattern of a narrow float
    u64* totals;
    i64 size[16];
    Array array[3];
};

#define FOR_EACH(i, count) \
    for (i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (i64)gridDim.x * blockDim.x)

__device__ char* element(const Job& job, int which, i64 index) {
    i64 offset = 0;
    int axis = 0;
#pragma unroll 1
    for (; axis + 1 < job.rank; axis++) {
        offset += index % job.size[axis] * job.array[which].stride[axis];
        index /= job.size[axis];
    }
    return job.array[which].base + offset + index * job.array[which].stride[axis];
}

__device__ u64 load(const Job& job, int which, i64 index) {
    const char* at = element(job, which, index);
    if (job.bytes == 1) return *(const unsigned char*)at;
    if (job.bytes == 2) return *(const unsigned short*)at;
    if (job.bytes == 4) return *(const unsigned*)at;
    return *(const u64*)at;
}

__device__ double value(const Job& job, u64 bits) {
    if (job.kind == SINGLE) return __uint_as_float((unsigned)bits);
    return job.kind == DOUBLE ? __longlong_as_double(bits) : job.table[bits];
}

__device__ bool finite(double x) { return fabs(x) <= 1.7976931348623157e308; }

__device__ bool close(const Job& job, u64 actual, u64 expected) {
    if (actual == expected || job.kind == EXACT) return actual == expected;
    double a = value(job, actual), e = value(job, expected);
    if (!finite(a) || !finite(e)) return a != a && e != e;
    return fabs(a - e) <= job.atol + job.rtol * fabs(e);
}

__device__ void add_up(u64* total, u64 part) {
    for (int lanes = 16; lanes; lanes /= 2) part += __shfl_xor_sync(~0u, part, lanes);
    if (threadIdx.x % 32 == 0 && part) atomicAdd(total, part);
}

// The arrays are the actual output, the expected one, and the content before the launch.
extern "C" __global__ void compare(const __grid_constant__ Job job) {
    u64 wrong = 0, from_end = 0, unwritten = 0, unchanged = 0, exponents = 0, magnitudes = 0;
    FOR_EACH(i, job.count) {
        u64 actual = load(job, 0, i), expected = load(job, 1, i), original = load(job, 2, i);
        if (job.poisoned && actual == job.poison && expected != job.poison) {
            unwritten++;
            actual = original;
        }
        unchanged += actual == original;
        if (!close(job, actual, expected) && !wrong++) from_end = job.count - i;
        if (job.kind != EXACT) {
            u64 exponent = __double_as_longlong(value(job, expected)) >> 52 & 2047;
            if (exponent != 0 && exponent != 2047) {
                exponents += exponent;
                magnitudes++;
            }
        }
    }
    if (wrong) atomicMax(job.totals + FIRST_FROM_END, from_end);
    add_up(job.totals + WRONG, wrong);
    add_up(job.totals + UNWRITTEN, unwritten);
    add_up(job.totals + UNCHANGED, unchanged);
    add_up(job.totals + EXPONENTS, exponents);
    add_up(job.totals + MAGNITUDES, magnitudes);
}

// Fills the first array from the second, or with poison.
extern "C" __global__ void assign(const __grid_constant__ Job job) {
    FOR_EACH(i, job.count) {
        u64 bits = job.poisoned ? job.poison : load(job, 1, i);
        char* at = element(job, 0, i);
        if (job.bytes == 1) *(unsigned char*)at = bits;
        else if (job.bytes == 2) *(unsigned short*)at = bits;
        else if (job.bytes == 4) *(unsigned*)at = bits;
        else *(u64*)at = bits;
    }
}

// Each step is invertible, so changing any one word changes the sum.
extern "C" __global__ void digest(const __grid_constant__ Job job) {
    const u64* words = (const u64*)job.array[0].base;
    u64 sum = 0;
#pragma unroll 4
    FOR_EACH(i, job.count) {
        u64 mixed = (words[i] ^ i * 0x9E3779B97F4A7C15ull) * 0xD6E8FEB86659FD93ull;
        sum += (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93ull;
    }
    add_up(job.totals, sum);
}
