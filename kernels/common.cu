// Shared by all kernels. The launcher defines WARP, BLOCK and the tolerances of config.py, and joins the files.
// Everything is float64. `matrix` is the p x p correlation matrix, row by row; with a `stride`, its first columns.

typedef long long int64;
typedef unsigned long long uint64;

#define ALL_LANES 0xffffffffu
#define NOT_A_NUMBER __longlong_as_double(0x7ff8000000000000LL)
#define UNBOUNDED __longlong_as_double(0x7ff0000000000000LL)

__device__ inline int lane_index() { return threadIdx.x % WARP; }
__device__ inline int64 thread_index() { return (int64)blockIdx.x * BLOCK + threadIdx.x; }
__device__ inline int64 thread_count() { return (int64)gridDim.x * BLOCK; }
__device__ inline int64 warp_index() { return thread_index() / WARP; }
__device__ inline int64 warp_count() { return thread_count() / WARP; }

template <typename T> __device__ inline T warp_sum(T value) {
    for (int step = WARP / 2; step > 0; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

__device__ inline double warp_max(double value) {
    for (int step = WARP / 2; step > 0; step /= 2) value = fmax(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

// Reads a value that other warps change, so that all lanes see the same one.
template <typename T> __device__ inline T warp_read(const T* address) {
    return __shfl_sync(ALL_LANES, *(const volatile T*)address, 0);
}

// Reserves `count` places for the whole warp, and returns the first.
__device__ inline int64 warp_reserve(uint64* counter, int count) {
    uint64 first = 0;
    if (lane_index() == 0) first = atomicAdd(counter, (uint64)count);
    return (int64)__shfl_sync(ALL_LANES, first, 0);
}

// The bits of non-negative doubles sort as the numbers do.
__device__ inline void atomic_lower(double* address, double value) {
    atomicMin((int64*)address, __double_as_longlong(value));
}
