// Variance floors: a diagonal D with R - D positive definite, for the correlations R of a node's neighbours.

#define FLOOR_UNROLL 8

// Gauss-Jordan in place, by the whole block. False if the matrix is not safely positive definite.
__device__ inline bool invert(double* square, int size) {
    __shared__ double pivot_row[MAX_BOUNDED_DEGREE + 1], pivot_column[MAX_BOUNDED_DEGREE + 1];
    constexpr int WARPS = BLOCK / WARP;
    for (int k = 0; k < size; ++k) {
        __syncthreads();
        for (int i = threadIdx.x; i < size; i += BLOCK) {
            pivot_row[i] = square[k * size + i];
            pivot_column[i] = square[i * size + k];
        }
        __syncthreads();
        if (!(pivot_row[k] > FLOOR_PIVOT)) return false;
        const double scale = 1 / pivot_row[k];
        for (int j = lane_index(); j < size; j += WARP) {
            const double scaled = j == k ? scale : pivot_row[j] * scale;
            // All loads come before the stores, or each would wait for the last.
            for (int top = threadIdx.x / WARP; top < size; top += FLOOR_UNROLL * WARPS) {
                double old[FLOOR_UNROLL];
#pragma unroll
                for (int u = 0, i = top; u < FLOOR_UNROLL; ++u, i += WARPS) old[u] = j == k || i >= size ? 0 : square[i * size + j];
#pragma unroll
                for (int u = 0, i = top; u < FLOOR_UNROLL; ++u, i += WARPS)
                    if (i < size) square[i * size + j] = i == k ? scaled : old[u] - pivot_column[i] * scaled;
            }
        }
    }
    __syncthreads();
    bool safe = true;
    for (int k = threadIdx.x; k < size; k += BLOCK) safe &= square[k * size + k] < 1 / FLOOR_PIVOT;
    return __syncthreads_and(safe);
}

// A thread block per node: its candidates' `weights` become 1 / floor, and stay 0 where it has no floors.
// Each trial adds a share of what the last inverse leaves unexplained, and halves the share when that was too much.
extern "C" __global__ void __launch_bounds__(BLOCK, 2) find_floors(
    double* entries, const int64* starts, int64 first_node, const int64* indptr, const int* candidates,
    const int64* __restrict__ nodes, int64 n_nodes, int64 width, double* scratch, double* weights) {
    __shared__ double floors[MAX_BOUNDED_DEGREE + 1], room[MAX_BOUNDED_DEGREE + 1], small_square[SHARED_SIDE * SHARED_SIDE];
    const Blocks<double> blocks = {entries, starts, first_node, indptr, candidates};
    for (int64 task = blockIdx.x; task < n_nodes; task += gridDim.x) {
        const int64 x = nodes[task];
        const int degree = blocks.degree(x), stride = block_stride(degree);
        const double* __restrict__ block = blocks.of(x);
        double* square = degree < SHARED_SIDE ? small_square : scratch + blockIdx.x * width * width;
        for (int k = threadIdx.x; k <= degree; k += BLOCK) floors[k] = room[k] = 0;
        double share = FLOOR_SHARE;
        bool found = false;
        for (int trial = 0; trial <= FLOOR_TRIALS; ++trial) {
            // With the node in the first trial, success also proves that none of its tests is undefined.
            const int size = degree + (trial == 0);
            __syncthreads();
            for (int i = threadIdx.x / WARP; i < size; i += BLOCK / WARP)
                for (int j = lane_index(); j < size; j += WARP)
                    square[i * size + j] = i == j ? 1 - floors[i] - share * room[i] : block[i * stride + j];
            if (invert(square, size)) {
                found = trial > 0;
                for (int k = threadIdx.x; k < degree; k += BLOCK) {
                    floors[k] += share * room[k];
                    room[k] = 1 / square[k * size + k];
                }
            } else if (trial == 0) {
                break;
            } else {
                share /= 2;
            }
        }
        if (found)
            for (int k = threadIdx.x; k < degree; k += BLOCK) weights[indptr[x] + k] = 1 / floors[k];
    }
}
