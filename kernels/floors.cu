// Variance floors: a diagonal D with R - D positive definite, for the correlations R of a node's neighbours.

// Sweeps a symmetric matrix, of which only the lower triangle is kept, into minus its inverse. For the whole block.
// False if it is not safely positive definite. A sweep on pivot d subtracts u u' / d, where u is the pivot's row less 1
// at the pivot, and then 2 from the pivot. Several are applied in one pass, since the passes are what takes the time.
__device__ inline bool invert(double* square, int size) {
    __shared__ double u[PIVOTS_PER_PASS][MAX_BOUNDED_DEGREE + 1];
    constexpr int WARPS = BLOCK / WARP, UNROLL = 4;
    for (int first = 0; first < size; first += PIVOTS_PER_PASS) {
        __syncthreads();
        for (int j = threadIdx.x; j < size; j += BLOCK) {
#pragma unroll
            for (int b = 0, k = first; b < PIVOTS_PER_PASS; ++b, ++k) u[b][j] = k < size ? square[max(j, k) * size + min(j, k)] : 0;
        }
        double scales[PIVOTS_PER_PASS] = {};
#pragma unroll
        for (int b = 0, k = first; b < PIVOTS_PER_PASS; ++b, ++k) {
            __syncthreads();
            if (k >= size) continue;
            if (!(u[b][k] > FLOOR_PIVOT)) return false;
            scales[b] = 1 / u[b][k];
            for (int j = threadIdx.x; j < size; j += BLOCK) {
                const double scaled = (u[b][j] - (j == k)) * scales[b];
#pragma unroll
                for (int c = b + 1; c < PIVOTS_PER_PASS; ++c)
                    if (first + c < size) u[c][j] -= u[b][first + c] * scaled;
            }
        }
        __syncthreads();
        if (threadIdx.x < PIVOTS_PER_PASS && first + threadIdx.x < size) u[threadIdx.x][first + threadIdx.x] -= 1;
        __syncthreads();
        for (int j = lane_index(); j < size; j += WARP) {
            double scaled[PIVOTS_PER_PASS];
#pragma unroll
            for (int b = 0; b < PIVOTS_PER_PASS; ++b) scaled[b] = u[b][j] * scales[b];
            // All loads come before the stores, or each would wait for the last.
            for (int top = j - lane_index() + threadIdx.x / WARP; top < size; top += UNROLL * WARPS) {
                double entries[UNROLL];
#pragma unroll
                for (int r = 0, i = top; r < UNROLL; ++r, i += WARPS) entries[r] = j <= i && i < size ? square[i * size + j] : 0;
#pragma unroll
                for (int r = 0, i = top; r < UNROLL; ++r, i += WARPS) {
                    if (i < j || i >= size) continue;
#pragma unroll
                    for (int b = 0; b < PIVOTS_PER_PASS; ++b) entries[r] -= u[b][i] * scaled[b];
                    square[i * size + j] = entries[r] - 2 * (i == j && i >= first && i < first + PIVOTS_PER_PASS);
                }
            }
        }
    }
    __syncthreads();
    bool safe = true;
    for (int k = threadIdx.x; k < size; k += BLOCK) safe &= -square[k * size + k] < 1 / FLOOR_PIVOT;
    return __syncthreads_and(safe);
}

// A thread block per node: its candidates' weights become 1 / floor, and stay 0 where it has no floors.
// Each trial adds a share of what the last inverse leaves unexplained, and halves the share when that was too much.
extern "C" __global__ void __launch_bounds__(BLOCK, 2) find_floors(
    double* entries, const int64* starts, int64 first_node, const int64* indptr, const int* candidates,
    const int64* __restrict__ nodes, int64 n_nodes, int64 width, double* scratch) {
    __shared__ double floors[MAX_BOUNDED_DEGREE + 1], room[MAX_BOUNDED_DEGREE + 1];
    const Blocks<double> blocks = {entries, starts, first_node, indptr, candidates};
    for (int64 task = blockIdx.x; task < n_nodes; task += gridDim.x) {
        const int64 x = nodes[task];
        const int degree = blocks.degree(x), stride = block_stride(degree);
        double* block = blocks.of(x);
        double* square = scratch + blockIdx.x * width * width;
        for (int k = threadIdx.x; k <= degree; k += BLOCK) floors[k] = room[k] = 0;
        double share = FLOOR_SHARE;
        bool found = false;
        for (int trial = 0; trial <= FLOOR_TRIALS; ++trial) {
            // With the node in the first trial, success also proves that none of its tests is undefined.
            const int size = degree + (trial == 0);
            __syncthreads();
            for (int i = threadIdx.x / WARP; i < size; i += BLOCK / WARP)
                for (int j = lane_index(); j <= i; j += WARP)
                    square[i * size + j] = i == j ? 1 - floors[i] - share * room[i] : block[i * stride + j];
            if (invert(square, size)) {
                found = trial > 0;
                for (int k = threadIdx.x; k < degree; k += BLOCK) {
                    floors[k] += share * room[k];
                    room[k] = -1 / square[k * size + k];
                }
            } else if (trial == 0) {
                break;
            } else {
                share /= 2;
            }
        }
        if (found)
            for (int k = threadIdx.x; k < degree; k += BLOCK) block[(degree + 1) * stride + k] = 1 / floors[k];
    }
}
