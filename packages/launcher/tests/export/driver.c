/* A stand-in for libcuda that hands each launch to the test. Device memory is host memory. */
#include <cuda.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int capability = 80, version = 13000, has_context = 1, capturing, allowed_shared, libraries, allocations;
char device_name[64] = "Test GPU";
void (*on_launch)(const unsigned *geometry, const void *code, void **params);

CUresult cuGetErrorName(CUresult error, const char **text) { return *text = "SOME_ERROR", CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *number) { return *number = version, CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice *device) {
    return *device = 0, has_context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = (CUcontext)1, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { return strcpy(name, device_name), CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute name, CUdevice device) {
    switch (name) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = capability / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = capability % 10; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = 100000; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 7; break;
    default: *value = 65535;
    }
    return CUDA_SUCCESS;
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *code, CUjit_option *a, void **b, unsigned c,
                           CUlibraryOption *d, void **e, unsigned f) {
    return libraries++, *library = (CUlibrary)code, CUDA_SUCCESS;
}

CUresult cuLibraryUnload(CUlibrary library) { return libraries--, CUDA_SUCCESS; }
CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
    return *kernel = (CUkernel)library, CUDA_SUCCESS;
}
CUresult cuKernelGetAttribute(int *value, CUfunction_attribute name, CUkernel kernel, CUdevice device) {
    return *value = 4, CUDA_SUCCESS;
}

CUresult cuKernelSetAttribute(CUfunction_attribute name, int value, CUkernel kernel, CUdevice device) {
    if (name == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) allowed_shared = value;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id) { return *id = (uintptr_t)stream, CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream stream) { return CUDA_SUCCESS; }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    return *status = capturing, CUDA_SUCCESS;
}
CUresult cuMemFree(CUdeviceptr address) { return allocations--, free((void *)address), CUDA_SUCCESS; }
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) { return cuMemFree(address); }

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
    return allocations++, *address = (CUdeviceptr)memset(malloc(size), 0xAB, size), CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    return capturing ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : cuMemAllocAsync(address, size, NULL);
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char byte, size_t size, CUstream stream) {
    return memset((void *)address, byte, size), CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *element_strides, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                                CUtensorMapFloatOOBfill fill) {
    uint64_t fields[16] = {(uintptr_t)address,
                           (type == CU_TENSOR_MAP_DATA_TYPE_FLOAT16) | 1 << 21,
                           rank,
                           sizes[0],
                           sizes[1],
                           strides[0],
                           box[0],
                           box[1],
                           swizzle == CU_TENSOR_MAP_SWIZZLE_64B,
                           promotion == CU_TENSOR_MAP_L2_PROMOTION_L2_128B};
    memcpy(map, fields, sizeof fields);
    return (uintptr_t)map % 64 ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction kernel, void **params, void **extra) {
    unsigned geometry[9] = {
        c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ, c->sharedMemBytes, 1, 0};
    for (unsigned i = 0; i < c->numAttrs; i++) {
        if (c->attrs[i].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) geometry[7] = c->attrs[i].value.clusterDim.x;
        if (c->attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) geometry[8] = 1;
    }
    on_launch(geometry, kernel, params);
    return CUDA_SUCCESS;
}
