// Shared by all kernels. The launcher defines WARP, BLOCK and the tolerances of config.py, and joins the files.
// Every decision is made in float64. `matrix` is the correlation matrix, row by row; with a `stride`, its first columns.

typedef long long int64;
typedef unsigned long long uint64;

#define ALL_LANES 0xffffffffu
#define NOT_A_NUMBER __longlong_as_double(0x7ff8000000000000LL)
#define UNBOUNDED __longlong_as_double(0x7ff0000000000000LL)
// For loops that run a few times each. Unrolled, they only cost registers.
#define ROLLED _Pragma("unroll 1")
// A key holds a number in the bits of INDEX_MASK, and above them a merit from 0 to 1 in so many steps, rounded up.
#define KEY_STEPS 4093

// The counters of a search at level 2 or later.
enum { CLAIMED, HANDED_BACK, TESTS };

__device__ inline int lane_index() { return threadIdx.x % WARP; }
__device__ inline int64 thread_index() { return (int64)blockIdx.x * BLOCK + threadIdx.x; }
__device__ inline int64 thread_count() { return (int64)gridDim.x * BLOCK; }
__device__ inline int64 warp_index() { return thread_index() / WARP; }
__device__ inline int64 warp_count() { return thread_count() / WARP; }

template <typename T> __device__ inline T warp_sum(T value) {
    for (int step = WARP / 2; step > 0; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

template <typename T> __device__ inline T warp_max(T value) {
    for (int step = WARP / 2; step > 0; step /= 2) value = max(value, __shfl_xor_sync(ALL_LANES, value, step));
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

// For each flagged lane, a place of its own.
__device__ inline int64 warp_append(uint64* counter, bool flag) {
    const unsigned flags = __ballot_sync(ALL_LANES, flag);
    return flags ? warp_reserve(counter, __popc(flags)) + __popc(flags & ((1u << lane_index()) - 1)) : 0;
}

// The bits of non-negative doubles sort as the numbers do.
__device__ inline void atomic_lower(double* address, double value) {
    atomicMin((int64*)address, __double_as_longlong(value));
}

// The Correlations of correlations.py: the matrix, or rows whose dot products give its entries.
struct Table {
    const double* __restrict__ values;
    int64 columns, form;

    __device__ double finish(double product) const { return form == SINE_ROWS ? 2 * sinpi(product / 6) : product; }

    __device__ double dot(int64 i, int64 j, int first, int step) const {
        double sum = 0;
        ROLLED for (int64 s = first; s < columns; s += step) sum += values[i * columns + s] * values[j * columns + s];
        return sum;
    }

    __device__ double entry(int64 i, int64 j) const {
        return form == MATRIX ? values[i * columns + j] : finish(dot(i, j, 0, 1));
    }

    // The same entry for the whole warp.
    __device__ double warp_entry(int64 i, int64 j) const {
        return form == MATRIX ? values[i * columns + j] : finish(warp_sum(dot(i, j, lane_index(), WARP)));
    }
};
