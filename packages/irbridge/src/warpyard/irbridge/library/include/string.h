/* The part of <string.h> that a kernel may call. */
#ifndef __WY_STRING_H
#define __WY_STRING_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

void *memcpy(void *, const void *, size_t);
void *memmove(void *, const void *, size_t);
void *memset(void *, int, size_t);
int memcmp(const void *, const void *, size_t);

#ifdef __cplusplus
}
#endif
#endif
