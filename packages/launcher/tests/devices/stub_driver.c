/* A stand-in for libcuda.so.1 with several GPUs. It keeps the driver's rules about contexts, streams and forks, runs no
   kernel, and logs what it is asked to queue. Device memory is host memory.

   A context is 1 + its GPU. A stream's handle is 100 * (1 + its GPU) + any number; 0, 1 and 2 are the default ones. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK, INVALID_VALUE, NOT_INITIALIZED = 3, INVALID_CONTEXT = 201, INVALID_HANDLE = 400, PER_THREAD = 2 };
enum { DEVICE_ORDINAL = 9 };
typedef int64_t Handle;
typedef struct { unsigned sizes[7]; Handle stream; } Config;
typedef struct { char *start; size_t size; int gpu; } Allocation;

char stub_log[1 << 16];
int stub_opened, stub_allocations; /* a bit for each GPU whose context was made; how many are not freed */
Handle stub_capturing, stub_generation; /* the stream that is being captured; a number that makes all streams new ones */
static __thread Handle context, own_stream;
static Handle events, thread_streams;
static Allocation allocations[4096];
static int allocated, owner;

#define LOG(...) snprintf(strchr(stub_log, 0), sizeof stub_log - strlen(stub_log), __VA_ARGS__)
#define READY if (owner != getpid()) return NOT_INITIALIZED
#define IN_CONTEXT READY; if (!context) return INVALID_CONTEXT

static int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
static Handle context_of(Handle stream) { return stream > PER_THREAD ? stream / 100 : context; }

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *found) {
    *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    if (found) *found = !*function;
    return OK;
}

int cuInit(unsigned flags) {
    if (setting("STUB_INIT", OK)) return setting("STUB_INIT", OK);
    if (!owner) owner = getpid();
    READY;
    return OK;
}

int cuGetErrorString(int code, const char **text) { return *text = "the stub's words", OK; }
int cuDriverGetVersion(int *version) { return *version = setting("STUB_VERSION", 13000), OK; }
int cuDeviceGetCount(int *count) { READY; return *count = setting("STUB_GPUS", 2), OK; }
int cuDeviceGet(int *device, int ordinal) { READY; return *device = ordinal, OK; }
int cuDeviceGetName(char *name, int size, int device) { return strcpy(name, "Stub GPU"), OK; }
int cuDeviceGetAttribute(int *value, int which, int device) { return *value = which == 75 ? setting("STUB_MAJOR", 9) : which == 76 ? 0 : 65535, OK; }

int cuDevicePrimaryCtxRetain(Handle *made, int device) { READY; return stub_opened |= 1 << device, *made = 1 + device, OK; }
int cuCtxGetCurrent(Handle *current) { READY; return *current = context, OK; }
int cuCtxSetCurrent(Handle current) { READY; return context = current, OK; }
int cuCtxGetDevice(int *device) { IN_CONTEXT; return *device = context - 1, OK; }
int cuCtxGetDevice_v2(int *device, Handle of) { return cuCtxGetDevice(device); }
int cuCtxSynchronize(void) { IN_CONTEXT; return OK; }
int cuThreadExchangeStreamCaptureMode(int *mode) { READY; return OK; }

int cuMemAlloc(char **address, size_t size) {
    IN_CONTEXT;
    *address = aligned_alloc(256, (size + 255) / 256 * 256);
    allocations[allocated++] = (Allocation){*address, size, context - 1};
    return stub_allocations++, OK;
}

int cuPointerGetAttribute(int *gpu, int which, char *address) {
    READY;
    if (which != DEVICE_ORDINAL) return INVALID_VALUE;
    for (Allocation *each = allocations; each < allocations + allocated; each++)
        if (each->start <= address && address < each->start + each->size) return *gpu = each->gpu, OK;
    return INVALID_VALUE;
}

int cuMemFree(char *address) { IN_CONTEXT; return stub_allocations--, OK; }
int cuMemsetD8Async(char *to, int byte, size_t size, Handle stream) { IN_CONTEXT; return memset(to, byte, size), OK; }
int cuMemcpyHtoDAsync(char *to, char *from, size_t size, Handle stream) { IN_CONTEXT; return memcpy(to, from, size), OK; }

int cuMemcpyDtoHAsync(char *to, char *from, size_t size, Handle stream) {
    IN_CONTEXT;
    return LOG("read on %ld\n", stream), memcpy(to, from, size), OK;
}

int cuStreamCreate(Handle *stream, unsigned flags) { IN_CONTEXT; return *stream = 100 * context + 99, OK; }
int cuStreamDestroy(Handle stream) { return OK; }
int cuStreamSynchronize(Handle stream) { return stream % 100 == 99 || LOG("finish %ld\n", stream), OK; }

int cuStreamIsCapturing(Handle stream, int *state) {
    READY;
    return *state = stream && stream == stub_capturing, context_of(stream) ? OK : INVALID_CONTEXT;
}

int cuStreamGetCaptureInfo(Handle stream, int *state, Handle *id, Handle *graph, void **nodes, void **edges, size_t *n) {
    *id = *graph = stub_generation, *nodes = *edges = 0, *n = 0;
    return cuStreamIsCapturing(stream, state);
}

int cuUserObjectCreate(void) { return OK; }
int cuGraphRetainUserObject(void) { return OK; }

int cuStreamGetId(Handle stream, Handle *id) {
    if (!context_of(stream)) return INVALID_CONTEXT;
    if (!own_stream) own_stream = __sync_add_and_fetch(&thread_streams, 1000);
    return *id = stream == PER_THREAD ? own_stream + context : stream + 1000000 * stub_generation, OK;
}

/* An event remembers its context, and the stream on which it was last recorded. */
static Handle event_context[4096], event_stream[4096];
int cuEventCreate(Handle *event, unsigned flags) { IN_CONTEXT; return event_context[*event = ++events] = context, OK; }

int cuEventRecord(Handle event, Handle stream) {
    return event_stream[event] = stream, event_context[event] == context_of(stream) ? OK : INVALID_HANDLE;
}

int cuStreamWaitEvent(Handle stream, Handle event, unsigned flags) {
    if (event_context[event] != context_of(stream)) return INVALID_HANDLE;
    return LOG("%ld waits for %ld\n", stream, event_stream[event]), OK;
}

/* A module and its function are their context. */
int cuModuleLoadData(Handle *module, const void *code) { IN_CONTEXT; return *module = context, OK; }
int cuModuleGetFunction(Handle *function, Handle module, const char *name) { return *function = module, OK; }

/* The first parameters of the last launch, of which every kernel here has three. */
uint64_t stub_params[3];

int cuLaunchKernelEx(const Config *config, Handle function, uint64_t **params, void **extra) {
    READY;
    if (!context_of(config->stream)) return INVALID_CONTEXT;
    if (context_of(config->stream) != function) return INVALID_HANDLE;
    for (int at = 0; at < 3; at++) stub_params[at] = *params[at];
    return LOG("launch on %ld of cuda:%ld\n", config->stream, function - 1), OK;
}

int cuTensorMapEncodeTiled(void *map) { return memset(map, 0xFF, 128), OK; }
int cuTensorMapReplaceAddress(uint64_t *map, uint64_t address) { return *map = address, LOG("move a map\n"), OK; }
