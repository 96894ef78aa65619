/* A kernel's output appears when the device next synchronises. */
#ifndef __WY_STDIO_H
#define __WY_STDIO_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EOF (-1)

int printf(const char *, ...) __attribute__((format(printf, 1, 2)));
int remove(const char *); /* Never defined. Without it, libc++'s <cstdio> clashes with its <algorithm>. */

#ifdef __cplusplus
}
#endif
#endif
