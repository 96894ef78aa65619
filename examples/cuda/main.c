/* Runs smooth.cu without Python:
 *
 *     python pragmas.py
 *     warpyard export smooth.wyk -o out
 *     cc -I out -I /usr/local/cuda/include main.c out/smooth.c -lcuda && ./a.out
 */
#include <stdio.h>

#include "smooth.h"

int main(void) {
    float values[5] = {0, 3, 9, 0, 6};
    CUcontext context;
    CUdeviceptr x, y;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
        cuMemAlloc(&x, sizeof values) || cuMemAlloc(&y, sizeof values) || cuMemcpyHtoD(x, values, sizeof values)) {
        fprintf(stderr, "no usable GPU\n");
        return 1;
    }
    if (smooth_launch(NULL, 5, warpyard_vector((void *)x, 5), warpyard_vector((void *)y, 5))) {
        fprintf(stderr, "%s\n", smooth_error());
        return 1;
    }
    if (cuMemcpyDtoH(values, y, sizeof values)) return 1;
    for (int i = 0; i < 5; i++) printf("%g%c", values[i], i < 4 ? ' ' : '\n');
    return 0;
}
