/* Chooses a variant, checks it against the arguments and launches it. The tables that it reads follow it.
   WY_PARAMS, WY_MAPS and WY_WORKSPACES bound what one launch needs. */

typedef struct {
    CUdevice device;
    char name[256];
    int capability;
    int attributes[WY_ATTRIBUTES];
} wy_device;

typedef struct {
    const wy_device *device;
    int64_t problem[3];
    const wy_arguments *arguments;
} wy_call;

typedef struct {
    int param, rank;
    CUtensorMapDataType type;
    int swizzle, interleave, l2_promotion, nan_fill;
    uint64_t address;
    cuuint64_t sizes[5], strides[5];
    cuuint32_t box[5], element_strides[5];
} wy_map;

typedef struct {
    int param, zeroed;
    int64_t bytes;
} wy_need;

/* One launch, worked out but not begun. `failure` is the first reason why it cannot be. */
typedef struct {
    const char *failure;
    int64_t grid[3], block[3], cluster[3], shared;
    int params, maps, workspaces;
    void *param[WY_PARAMS];
    uint64_t storage[WY_PARAMS][2];
    wy_map map[WY_MAPS];
    wy_need workspace[WY_WORKSPACES];
} wy_plan;

typedef struct {
    const char *entry;
    int config, capability, exact_target, dependent, cooperative;
    const uint64_t *code[2]; /* The cubin, which may be NULL, and the PTX. */
    void (*plan)(const wy_call *, wy_plan *);
} wy_variant;

typedef struct {
    int config, capability;
    const char *device_name;
    int64_t problem[3];
} wy_record;

/* Of two equally near `records` the earlier wins. `variants` begin with those of the default configuration. */
typedef struct {
    const char *name;
    int by_volume, variant_count, record_count;
    const wy_variant *variants;
    const wy_record *records;
    void (*check)(wy_call *, wy_plan *);
} wy_kernel;

typedef struct wy_loaded {
    struct wy_loaded *next;
    const uint64_t *code;
    const wy_variant *variant;
    CUdevice device;
    CUlibrary library;
    CUkernel kernel;
    int static_shared, dynamic_shared;
} wy_loaded;

typedef struct wy_workspace {
    struct wy_workspace *next;
    CUcontext context;
    unsigned long long stream;
    int slot;
    int64_t bytes;
    CUdeviceptr address;
} wy_workspace;

#define WY_DEVICES 64

static pthread_mutex_t wy_mutex = PTHREAD_MUTEX_INITIALIZER;
static wy_device wy_devices[WY_DEVICES];
static wy_loaded *wy_all_loaded;
static wy_workspace *wy_all_workspaces;
static __thread char wy_message[768];

static CUresult wy_driver_error(CUresult status, const char *call) {
    const char *text = NULL;
    cuGetErrorName(status, &text);
    snprintf(wy_message, sizeof wy_message, "%.*s failed with %s", (int)strcspn(call, "("), call,
             text ? text : "an unknown error");
    return status;
}

#define WY_TRY(call)                                                         \
    do {                                                                     \
        CUresult status_ = (call);                                           \
        if (status_ != CUDA_SUCCESS) return wy_driver_error(status_, #call); \
    } while (0)

#define WY_PASS_ON(call)                             \
    do {                                             \
        CUresult status_ = (call);                   \
        if (status_ != CUDA_SUCCESS) return status_; \
    } while (0)

WY_INLINE int wy_require(wy_plan *plan, int holds, const char *message) {
    if (!holds && !plan->failure) plan->failure = message;
    return holds;
}

WY_INLINE int64_t wy_within(wy_plan *plan, wy_value v, int64_t low, int64_t high, const char *message) {
    v = wy_whole(v);
    return wy_require(plan, v.kind == WY_INT && low <= v.as.i && v.as.i <= high, message) ? v.as.i : low;
}

WY_INLINE double wy_number(wy_plan *plan, wy_value v, const char *message) {
    return wy_require(plan, wy_is_number(v), message) ? wy_double(v) : 0;
}

WY_INLINE int wy_well_formed(const warpyard_array *a) {
    if (a->rank < 0 || a->rank > WARPYARD_MAX_RANK) return 0;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] < 0) return 0;
    return wy_extent(a).kind == WY_INT;
}

/* These add the next parameter. Hosts are little-endian, so a narrow integer is the start of a wide one. */
WY_INLINE void wy_pass_bytes(wy_plan *plan, const void *bytes) {
    plan->param[plan->params++] = (void *)(uintptr_t)bytes;
}

WY_INLINE void wy_pass_copy(wy_plan *plan, const void *bytes, size_t size) {
    wy_pass_bytes(plan, memcpy(plan->storage[plan->params], bytes, size));
}

WY_INLINE void wy_pass_integer(wy_plan *plan, uint64_t value) { wy_pass_copy(plan, &value, sizeof value); }
WY_INLINE void wy_pass_float(wy_plan *plan, float value) { wy_pass_copy(plan, &value, sizeof value); }
WY_INLINE void wy_pass_double(wy_plan *plan, double value) { wy_pass_copy(plan, &value, sizeof value); }

WY_INLINE void wy_pass_workspace(wy_plan *plan, int64_t bytes, int zeroed) {
    wy_need need = {plan->params, zeroed, bytes};
    plan->workspace[plan->workspaces++] = need;
    wy_pass_integer(plan, 0);
}

WY_INLINE wy_map *wy_pass_map(wy_plan *plan) {
    wy_map *map = &plan->map[plan->maps++];
    memset(map, 0, sizeof *map);
    map->param = plan->params++;
    return map;
}

WY_INLINE int wy_is_empty(const wy_plan *plan) { return !plan->grid[0] || !plan->grid[1] || !plan->grid[2]; }

static CUresult wy_current_device(const wy_device **found) {
    CUdevice ordinal;
    if (cuCtxGetDevice(&ordinal) != CUDA_SUCCESS || ordinal >= WY_DEVICES) {
        snprintf(wy_message, sizeof wy_message,
                 "this thread has no current CUDA context; call cuCtxSetCurrent or cudaSetDevice");
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    wy_device *device = &wy_devices[ordinal];
    if (!device->capability) {
        device->device = ordinal;
        WY_TRY(cuDeviceGetName(device->name, sizeof device->name, ordinal));
        for (int i = 0; i < WY_ATTRIBUTES; i++)
            WY_TRY(cuDeviceGetAttribute(&device->attributes[i], wy_attribute_names[i], ordinal));
        device->capability =
            10 * device->attributes[WY_COMPUTE_CAPABILITY_MAJOR] + device->attributes[WY_COMPUTE_CAPABILITY_MINOR];
    }
    *found = device;
    return CUDA_SUCCESS;
}

/* Either the difference of volumes, or the product of each axis's ratio, which orders as the sum of logarithms does. */
static double wy_distance(const wy_kernel *kernel, const int64_t *wanted, const int64_t *recorded) {
    double volumes[2] = {1, 1}, ratio = 1;
    for (int axis = 0; axis < 3; axis++) {
        double a = (double)wanted[axis], b = (double)recorded[axis];
        volumes[0] *= a, volumes[1] *= b;
        a = a < 1 ? 1 : a, b = b < 1 ? 1 : b;
        ratio *= a > b ? a / b : b / a;
    }
    return kernel->by_volume ? __builtin_fabs(volumes[0] - volumes[1]) : ratio;
}

/* Plans the first variant of `config`, or of any if it is negative, that suits the device and the arguments. */
static const wy_variant *wy_try(const wy_kernel *kernel, const wy_call *call, int config, wy_plan *plan) {
    int capability = call->device->capability;
    for (int i = 0; i < kernel->variant_count; i++) {
        const wy_variant *variant = &kernel->variants[i];
        if (config >= 0 && variant->config != config) continue;
        if (variant->exact_target ? variant->capability != capability : variant->capability > capability) continue;
        plan->failure = NULL;
        plan->params = plan->maps = plan->workspaces = 0;
        variant->plan(call, plan);
        if (!plan->failure) return variant;
    }
    return NULL;
}

/* The nearest record whose configuration can run, or else the first variant that can. */
static const wy_variant *wy_choose(const wy_kernel *kernel, const wy_call *call, wy_plan *plan) {
    char refused[WY_CONFIGS] = {0};
    for (;;) {
        int best = -1, best_class = 0;
        double best_distance = 0;
        for (int i = 0; i < kernel->record_count; i++) {
            const wy_record *record = &kernel->records[i];
            if (refused[record->config]) continue;
            int same_size = !memcmp(record->problem, call->problem, sizeof call->problem);
            int here = call->device->capability,
                strangeness = (record->capability != here) + (record->capability / 10 != here / 10);
            int kind = strcmp(record->device_name, call->device->name) ? 2 + strangeness : !same_size;
            double distance = wy_distance(kernel, call->problem, record->problem);
            if (best < 0 || kind < best_class || (kind == best_class && distance < best_distance))
                best = record->config, best_class = kind, best_distance = distance;
        }
        const wy_variant *variant = wy_try(kernel, call, best, plan);
        if (variant || best < 0) return variant;
        refused[best] = 1;
    }
}

static CUresult wy_load(const wy_variant *variant, const wy_device *device, wy_loaded **found) {
    for (*found = wy_all_loaded; *found; *found = (*found)->next)
        if ((*found)->variant == variant && (*found)->device == device->device) return CUDA_SUCCESS;
    wy_loaded loaded;
    memset(&loaded, 0, sizeof loaded);
    loaded.next = wy_all_loaded, loaded.variant = variant, loaded.device = device->device;
    loaded.code = variant->code[!variant->code[0] || variant->capability / 10 != device->capability / 10];
    WY_TRY(cuLibraryLoadData(&loaded.library, loaded.code, NULL, NULL, 0, NULL, NULL, 0));
    CUresult status = cuLibraryGetKernel(&loaded.kernel, loaded.library, variant->entry);
    if (status == CUDA_SUCCESS)
        status = cuKernelGetAttribute(&loaded.static_shared, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, loaded.kernel,
                                      device->device);
    if (status == CUDA_SUCCESS && !(*found = (wy_loaded *)malloc(sizeof loaded))) status = CUDA_ERROR_OUT_OF_MEMORY;
    if (status != CUDA_SUCCESS) {
        cuLibraryUnload(loaded.library);
        return wy_driver_error(status, "loading the kernel");
    }
    *(wy_all_loaded = *found) = loaded;
    return CUDA_SUCCESS;
}

/* Each stream keeps its workspaces. A zeroed one is cleared only when it is made, since kernels leave it zeroed. */
static CUresult wy_kept_workspace(CUstream stream, int index, const wy_need *need, CUdeviceptr *address) {
    CUcontext context;
    unsigned long long id;
    int slot = 2 * index + need->zeroed;
    WY_TRY(cuCtxGetCurrent(&context));
    WY_TRY(cuStreamGetId(stream, &id));
    wy_workspace *kept = wy_all_workspaces;
    while (kept && (kept->context != context || kept->stream != id || kept->slot != slot)) kept = kept->next;
    if (!kept) {
        if (!(kept = (wy_workspace *)calloc(1, sizeof *kept)))
            return wy_driver_error(CUDA_ERROR_OUT_OF_MEMORY, "calloc");
        kept->next = wy_all_workspaces, kept->context = context, kept->stream = id, kept->slot = slot;
        wy_all_workspaces = kept;
    }
    if (kept->bytes < need->bytes) {
        if (kept->address) {
            WY_TRY(cuStreamSynchronize(stream));
            WY_TRY(cuMemFree(kept->address));
        }
        kept->address = 0, kept->bytes = 0;
        WY_TRY(cuMemAlloc(&kept->address, (size_t)need->bytes));
        if (need->zeroed) WY_TRY(cuMemsetD8Async(kept->address, 0, (size_t)need->bytes, stream));
        kept->bytes = need->bytes;
    }
    *address = kept->address;
    return CUDA_SUCCESS;
}

/* A graph may be replayed on any stream, so it owns its workspaces; they are listed in `owned`. */
static CUresult wy_place_workspaces(wy_plan *plan, CUstream stream, CUdeviceptr *owned) {
    CUstreamCaptureStatus capturing = CU_STREAM_CAPTURE_STATUS_NONE;
    if (plan->workspaces) WY_TRY(cuStreamIsCapturing(stream, &capturing));
    for (int i = 0; i < plan->workspaces; i++) {
        const wy_need *need = &plan->workspace[i];
        CUdeviceptr address = 0;
        if (need->bytes && capturing == CU_STREAM_CAPTURE_STATUS_NONE) {
            WY_PASS_ON(wy_kept_workspace(stream, i, need, &address));
        } else if (need->bytes) {
            WY_TRY(cuMemAllocAsync(&address, (size_t)need->bytes, stream));
            owned[i] = address;
            if (need->zeroed) WY_TRY(cuMemsetD8Async(address, 0, (size_t)need->bytes, stream));
        }
        plan->storage[need->param][0] = address;
    }
    return CUDA_SUCCESS;
}

/* Drivers up to CUDA 13.1 set bit 85 for every tensor, and Blackwell then faults on small ones. Hopper ignores it. */
static CUresult wy_mend_map(const wy_map *map, CUtensorMap *encoded) {
    /* In the order of CUtensorMapDataType. */
    static const unsigned char element_bytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
    double last = (double)(map->sizes[0] - 1) * element_bytes[map->type];
    int version;
    for (int axis = 1; axis < map->rank; axis++) last += (double)(map->sizes[axis] - 1) * (double)map->strides[axis - 1];
    WY_TRY(cuDriverGetVersion(&version));
    if (last + 1 < 128 << 10 && version <= 13010) ((unsigned char *)encoded)[85 / 8] &= (unsigned char)~(1 << 85 % 8);
    return CUDA_SUCCESS;
}

static CUresult wy_start(const wy_variant *variant, const wy_device *device, wy_plan *plan, CUstream stream,
                         CUdeviceptr *owned) {
    wy_loaded *loaded;
    WY_PASS_ON(wy_load(variant, device, &loaded));
    if (plan->shared > loaded->dynamic_shared && plan->shared + loaded->static_shared > 48 << 10) {
        WY_TRY(cuKernelSetAttribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)plan->shared, loaded->kernel,
                                    device->device));
        loaded->dynamic_shared = (int)plan->shared;
    }
    CUtensorMap encoded[WY_MAPS] __attribute__((aligned(128)));
    for (int i = 0; i < plan->maps; i++) {
        const wy_map *map = &plan->map[i];
        WY_TRY(cuTensorMapEncodeTiled(
            &encoded[i], map->type, (cuuint32_t)map->rank, (void *)(uintptr_t)map->address, map->sizes, map->strides,
            map->box, map->element_strides, (CUtensorMapInterleave)map->interleave, (CUtensorMapSwizzle)map->swizzle,
            (CUtensorMapL2promotion)map->l2_promotion, (CUtensorMapFloatOOBfill)map->nan_fill));
        WY_PASS_ON(wy_mend_map(map, &encoded[i]));
        plan->param[map->param] = &encoded[i];
    }
    WY_PASS_ON(wy_place_workspaces(plan, stream, owned));

    CUlaunchAttribute attributes[3], *next = attributes;
    memset(attributes, 0, sizeof attributes);
    int64_t cluster = plan->cluster[0] * plan->cluster[1] * plan->cluster[2];
    if (cluster > 8)
        WY_TRY(cuKernelSetAttribute(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1, loaded->kernel,
                                    device->device));
    if (cluster > 1) {
        next->id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        next->value.clusterDim.x = (unsigned)plan->cluster[0];
        next->value.clusterDim.y = (unsigned)plan->cluster[1];
        next++->value.clusterDim.z = (unsigned)plan->cluster[2];
    }
    if (variant->dependent && device->capability >= 90) {
        next->id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        next++->value.programmaticStreamSerializationAllowed = 1;
    }
    if (variant->cooperative) {
        next->id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
        next++->value.cooperative = 1;
    }
    CUlaunchConfig config = {(unsigned)plan->grid[0],
                             (unsigned)plan->grid[1],
                             (unsigned)plan->grid[2],
                             (unsigned)plan->block[0],
                             (unsigned)plan->block[1],
                             (unsigned)plan->block[2],
                             (unsigned)plan->shared,
                             stream,
                             attributes,
                             (unsigned)(next - attributes)};
    WY_TRY(cuLaunchKernelEx(&config, (CUfunction)loaded->kernel, plan->param, NULL));
    return CUDA_SUCCESS;
}

static CUresult wy_launch_locked(const wy_kernel *kernel, CUstream stream, const wy_arguments *arguments) {
    wy_call call = {NULL, {1, 1, 1}, arguments};
    wy_plan plan;
    plan.failure = NULL;
    WY_PASS_ON(wy_current_device(&call.device));
    kernel->check(&call, &plan);
    const wy_variant *variant = plan.failure ? NULL : wy_choose(kernel, &call, &plan);
    if (!variant && plan.failure) {
        snprintf(wy_message, sizeof wy_message, "%.100s: %.600s", kernel->name, plan.failure);
        return CUDA_ERROR_INVALID_VALUE;
    }
    if (!variant) {
        snprintf(wy_message, sizeof wy_message, "%.100s was not built for sm_%d", kernel->name,
                 call.device->capability);
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    }
    if (wy_is_empty(&plan)) return CUDA_SUCCESS;
    CUdeviceptr owned[WY_WORKSPACES] = {0};
    CUresult status = wy_start(variant, call.device, &plan, stream, owned);
    for (int i = 0; i < plan.workspaces; i++)
        if (owned[i]) WY_TRY(cuMemFreeAsync(owned[i], stream));
    return status;
}

static CUresult wy_launch(const wy_kernel *kernel, CUstream stream, const wy_arguments *arguments) {
    wy_message[0] = 0;
    pthread_mutex_lock(&wy_mutex);
    CUresult status = wy_launch_locked(kernel, stream, arguments);
    pthread_mutex_unlock(&wy_mutex);
    return status;
}

static void wy_unload(void) {
    pthread_mutex_lock(&wy_mutex);
    for (wy_workspace *kept; (kept = wy_all_workspaces); free(kept)) {
        wy_all_workspaces = kept->next;
        if (kept->address) cuMemFree(kept->address);
    }
    for (wy_loaded *loaded; (loaded = wy_all_loaded); free(loaded)) {
        wy_all_loaded = loaded->next;
        cuLibraryUnload(loaded->library);
    }
    pthread_mutex_unlock(&wy_mutex);
}
