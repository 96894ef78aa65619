#ifndef WARPYARD_TYPES_1
#define WARPYARD_TYPES_1

#define WARPYARD_MAX_RANK 8

/* An array in device memory. Strides count elements. `dtype` is a name such as "float16", or NULL to leave it
 * unchecked. */
typedef struct {
    void *data;
    int rank;
    int64_t shape[WARPYARD_MAX_RANK];
    int64_t strides[WARPYARD_MAX_RANK];
    const char *dtype;
} warpyard_array;

typedef struct {
    unsigned x, y, z;
} warpyard_dim3;

/* NULL `strides` mean row-major order. */
static inline warpyard_array warpyard_strided(const void *data, int rank, const int64_t *shape,
                                              const int64_t *strides) {
    warpyard_array array = {(void *)(uintptr_t)data, rank, {0}, {0}, NULL};
    uint64_t step = 1;
    for (int axis = rank > WARPYARD_MAX_RANK ? -1 : rank - 1; axis >= 0; axis--) {
        array.shape[axis] = shape[axis];
        array.strides[axis] = strides ? strides[axis] : (int64_t)step;
        step *= shape[axis] > 1 ? (uint64_t)shape[axis] : 1;
    }
    return array;
}

static inline warpyard_array warpyard_vector(const void *data, int64_t length) {
    return warpyard_strided(data, 1, &length, NULL);
}

static inline warpyard_array warpyard_matrix(const void *data, int64_t rows, int64_t columns) {
    const int64_t shape[2] = {rows, columns};
    return warpyard_strided(data, 2, shape, NULL);
}

#endif
