// CUDA's own headers declare these names under NVRTC with long long for 64 bits, so the same is done here.
#pragma once
#include <limits.h>
#include <stddef.h>

#define WARPYARD_INTEGER(name, type)      \
    typedef signed type name##_t;         \
    typedef unsigned type u##name##_t;    \
    namespace std {                       \
    using ::name##_t;                     \
    using ::u##name##_t;                  \
    }
WARPYARD_INTEGER(int8, char)
WARPYARD_INTEGER(int16, short)
WARPYARD_INTEGER(int32, int)
WARPYARD_INTEGER(int64, long long)
WARPYARD_INTEGER(int_least8, char)
WARPYARD_INTEGER(int_least16, short)
WARPYARD_INTEGER(int_least32, int)
WARPYARD_INTEGER(int_least64, long long)
WARPYARD_INTEGER(int_fast8, char)
WARPYARD_INTEGER(int_fast16, short)
WARPYARD_INTEGER(int_fast32, int)
WARPYARD_INTEGER(int_fast64, long long)
WARPYARD_INTEGER(intptr, long long)
WARPYARD_INTEGER(intmax, long long)
#undef WARPYARD_INTEGER

#ifndef INT8_MIN
#define INT8_MIN SCHAR_MIN
#define INT8_MAX SCHAR_MAX
#define UINT8_MAX UCHAR_MAX
#define INT8_C(X) ((::int_least8_t)(X))
#define UINT8_C(X) ((::uint_least8_t)(X))
#define INT16_MIN SHRT_MIN
#define INT16_MAX SHRT_MAX
#define UINT16_MAX USHRT_MAX
#define INT16_C(X) ((::int_least16_t)(X))
#define UINT16_C(X) ((::uint_least16_t)(X))
#define INT32_MIN INT_MIN
#define INT32_MAX INT_MAX
#define UINT32_MAX UINT_MAX
#define INT32_C(X) ((::int_least32_t)(X))
#define UINT32_C(X) ((::uint_least32_t)(X))
#define INT64_MIN LLONG_MIN
#define INT64_MAX LLONG_MAX
#define UINT64_MAX ULLONG_MAX
#define INT64_C(X) ((::int_least64_t)(X))
#define UINT64_C(X) ((::uint_least64_t)(X))
#define INTPTR_MIN INT64_MIN
#define INTPTR_MAX INT64_MAX
#define INTMAX_MIN INT64_MIN
#define INTMAX_MAX INT64_MAX
#define PTRDIFF_MIN INT64_MIN
#define PTRDIFF_MAX INT64_MAX
#define UINTPTR_MAX UINT64_MAX
#define UINTMAX_MAX UINT64_MAX
#define SIZE_MAX UINT64_MAX
#endif
