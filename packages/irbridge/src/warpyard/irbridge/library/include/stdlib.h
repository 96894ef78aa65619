/* The part of <stdlib.h> that a kernel may call. The heap is the driver's. */
#ifndef __WY_STDLIB_H
#define __WY_STDLIB_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct { int quot, rem; } div_t;
typedef struct { long quot, rem; } ldiv_t;
typedef struct { long long quot, rem; } lldiv_t;

static inline div_t div(int __a, int __b) { div_t __r = {__a / __b, __a % __b}; return __r; }
static inline ldiv_t ldiv(long __a, long __b) { ldiv_t __r = {__a / __b, __a % __b}; return __r; }
static inline lldiv_t lldiv(long long __a, long long __b) { lldiv_t __r = {__a / __b, __a % __b}; return __r; }

int abs(int);
long labs(long);
long long llabs(long long);
void *malloc(size_t);
void free(void *);
void abort(void) __attribute__((noreturn));

#ifdef __cplusplus
}
#endif
#endif
