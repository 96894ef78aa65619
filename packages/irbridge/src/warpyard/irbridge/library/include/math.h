/* The maths functions that a kernel may call. Warpyard sends them to libdevice, or to the GPU's own instructions. */
#ifndef __WY_MATH_H
#define __WY_MATH_H

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define HUGE_VALF __builtin_huge_valf()
#define HUGE_VAL __builtin_huge_val()
#define M_E 2.718281828459045
#define M_LOG2E 1.4426950408889634
#define M_LOG10E 0.4342944819032518
#define M_LN2 0.6931471805599453
#define M_LN10 2.302585092994046
#define M_PI 3.141592653589793
#define M_PI_2 1.5707963267948966
#define M_PI_4 0.7853981633974483
#define M_1_PI 0.3183098861837907
#define M_2_PI 0.6366197723675814
#define M_2_SQRTPI 1.1283791670955126
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 0.7071067811865476
#define FP_NAN 0
#define FP_INFINITE 1
#define FP_ZERO 2
#define FP_SUBNORMAL 3
#define FP_NORMAL 4

typedef float float_t;
typedef double double_t;

#ifdef __cplusplus
extern "C" {
#else
#define isnan(__x) __builtin_isnan(__x)
#define isinf(__x) __builtin_isinf(__x)
#define isfinite(__x) __builtin_isfinite(__x)
#define isnormal(__x) __builtin_isnormal(__x)
#define signbit(__x) __builtin_signbit(__x)
#define fpclassify(__x) __builtin_fpclassify(FP_NAN, FP_INFINITE, FP_NORMAL, FP_SUBNORMAL, FP_ZERO, __x)
#endif

#define __WY_MATHS(__T, __f)                                                                                      \
    __T acos##__f(__T), acosh##__f(__T), asin##__f(__T), asinh##__f(__T), atan##__f(__T), atanh##__f(__T);        \
    __T cos##__f(__T), cosh##__f(__T), cospi##__f(__T), sin##__f(__T), sinh##__f(__T), sinpi##__f(__T);           \
    __T tan##__f(__T), tanh##__f(__T), atan2##__f(__T, __T);                                                      \
    void sincos##__f(__T, __T *, __T *), sincospi##__f(__T, __T *, __T *);                                        \
    __T exp##__f(__T), exp2##__f(__T), exp10##__f(__T), expm1##__f(__T), pow##__f(__T, __T);                      \
    __T log##__f(__T), log2##__f(__T), log10##__f(__T), log1p##__f(__T), logb##__f(__T);                          \
    __T sqrt##__f(__T), rsqrt##__f(__T), cbrt##__f(__T), rcbrt##__f(__T), hypot##__f(__T, __T);                   \
    __T erf##__f(__T), erfc##__f(__T), erfcx##__f(__T), erfinv##__f(__T), erfcinv##__f(__T);                      \
    __T normcdf##__f(__T), normcdfinv##__f(__T), lgamma##__f(__T), tgamma##__f(__T);                              \
    __T floor##__f(__T), ceil##__f(__T), trunc##__f(__T), round##__f(__T), rint##__f(__T), nearbyint##__f(__T);   \
    long lrint##__f(__T), lround##__f(__T);                                                                       \
    long long llrint##__f(__T), llround##__f(__T);                                                                \
    __T fabs##__f(__T), fmin##__f(__T, __T), fmax##__f(__T, __T), fdim##__f(__T, __T), fma##__f(__T, __T, __T);   \
    __T fmod##__f(__T, __T), remainder##__f(__T, __T), remquo##__f(__T, __T, int *), modf##__f(__T, __T *);       \
    __T copysign##__f(__T, __T), nextafter##__f(__T, __T), frexp##__f(__T, int *);                                \
    __T ldexp##__f(__T, int), scalbn##__f(__T, int);                                                              \
    int ilogb##__f(__T);

__WY_MATHS(float, f)
__WY_MATHS(double, )

#ifdef __cplusplus
}
#endif
#endif
