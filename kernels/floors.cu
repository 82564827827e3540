// Variance floors: a diagonal D with R - D positive definite, for the correlations R of a node's neighbours.

// Gauss-Jordan in place, by the whole block. False if the matrix is not safely positive definite.
__device__ inline bool invert(double* square, int size, double* pivot_row, double* pivot_column) {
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
#pragma unroll 4
            for (int i = threadIdx.x / WARP; i < size; i += BLOCK / WARP) {
                const double old = j == k ? 0 : square[i * size + j];
                square[i * size + j] = i == k ? scaled : old - pivot_column[i] * scaled;
            }
        }
    }
    __syncthreads();
    bool safe = true;
    for (int k = threadIdx.x; k < size; k += BLOCK) safe &= square[k * size + k] < 1 / FLOOR_PIVOT;
    return __syncthreads_and(safe);
}

// A block per node: weights[slot] becomes 1 / floor, and stays 0 where the node has no floors.
// Each trial adds a share of what the last inverse leaves unexplained, and halves the share when that was too much.
extern "C" __global__ void __launch_bounds__(BLOCK, 2) find_floors(
    const double* __restrict__ matrix, int64 p, const int64* __restrict__ indptr, const int* __restrict__ indices,
    const int64* __restrict__ nodes, int64 n_nodes, int64 width, double* scratch, double* weights) {
    double* square = scratch + blockIdx.x * width * (width + 4);
    double* floors = square + width * width;
    double* room = floors + width;
    for (int64 task = blockIdx.x; task < n_nodes; task += gridDim.x) {
        const int64 x = nodes[task], begin = indptr[x];
        const int degree = indptr[x + 1] - begin;
        for (int k = threadIdx.x; k <= degree; k += BLOCK) floors[k] = room[k] = 0;
        double share = FLOOR_SHARE;
        bool found = false;
        for (int trial = 0; trial <= FLOOR_TRIALS; ++trial) {
            // With the node in the first trial, success also proves that none of its tests is undefined.
            const int size = degree + (trial == 0);
            __syncthreads();
            for (int entry = threadIdx.x; entry < size * size; entry += BLOCK) {
                const int i = entry / size, j = entry % size;
                const int64 row = i < degree ? indices[begin + i] : x, column = j < degree ? indices[begin + j] : x;
                square[entry] = i == j ? 1 - floors[i] - share * room[i] : matrix[row * p + column];
            }
            if (invert(square, size, room + width, room + 2 * width)) {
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
            for (int k = threadIdx.x; k < degree; k += BLOCK) weights[begin + k] = 1 / floors[k];
    }
}
