// Levels 2 and up read a dense block per node: the correlations among its candidates and, last, the node itself.
// One more row holds the candidates' weights, which start as 0. A node that is to get floors has room for their rows.

__device__ inline int block_stride(int degree) { return (degree + BLOCK_ROW_MULTIPLE) & -BLOCK_ROW_MULTIPLE; }

// The blocks of a run of nodes, which lie end to end from that of `first_node` on. A node with no work has none.
template <typename T> struct Blocks {
    T* entries;
    const int64* __restrict__ starts;
    int64 first_node;
    const int64* __restrict__ indptr;
    const int* __restrict__ candidates;

    __device__ T* of(int64 x) const { return entries + starts[x] - starts[first_node]; }
    __device__ int degree(int64 x) const { return indptr[x + 1] - indptr[x]; }
    __device__ int64 node(int64 x, int k) const { return k < degree(x) ? candidates[indptr[x] + k] : x; }
    __device__ bool has_room_for_floors(int64 x) const {
        return starts[x + 1] - starts[x] > (int64)(degree(x) + 2) * block_stride(degree(x));
    }

    // The row of x's block that holds y, or -1 if y is no candidate. For the whole warp.
    __device__ int row_of(int64 x, int64 y) const {
        int row = -1;
        ROLLED for (int k = lane_index(); k < degree(x); k += WARP) row = candidates[indptr[x] + k] == y ? k : row;
        return warp_max(row);
    }
};

// `parts` thread blocks per node take the tiles of its lower triangle in turn, and write each both ways round.
template <typename T> __device__ inline void gather(const Table& table, const Blocks<T>& blocks, int parts, T diagonal) {
    constexpr int WARPS = BLOCK / WARP, EACH = WARP / WARPS;
    __shared__ double down[WARP][WARP + 1], across[WARP][WARP + 1];
    const int64 x = blocks.first_node + blockIdx.x / parts;
    if (blocks.starts[x + 1] == blocks.starts[x]) return;
    const int size = blocks.degree(x) + 1, lane = lane_index(), warp = threadIdx.x / WARP;
    const int64 stride = block_stride(size - 1);
    T* block = blocks.of(x);
    for (int k = threadIdx.x; blockIdx.x % parts == 0 && k < size; k += BLOCK) block[size * stride + k] = 0;
    for (int top = 0, left = blockIdx.x % parts * WARP;; left += parts * WARP) {
        while (left > top) top += WARP, left -= top;
        if (top >= size) return;
        double sums[EACH] = {};
        if (table.form == MATRIX) {
#pragma unroll
            for (int i = 0; i < EACH; ++i)
                if (top + warp + i * WARPS < size && left + lane < size)
                    sums[i] = table.entry(blocks.node(x, top + warp + i * WARPS), blocks.node(x, left + lane));
        }
        for (int64 first = 0; table.form != MATRIX && first < table.columns; first += WARP) {
            __syncthreads();
#pragma unroll
            for (int i = warp; i < WARP; i += WARPS) {
                const bool inside = first + lane < table.columns;
                down[i][lane] = inside ? table.values[blocks.node(x, top + i) * table.columns + first + lane] : 0;
                across[i][lane] = inside ? table.values[blocks.node(x, left + i) * table.columns + first + lane] : 0;
            }
            __syncthreads();
#pragma unroll 8
            for (int s = 0; s < WARP; ++s)
#pragma unroll
                for (int i = 0; i < EACH; ++i) sums[i] += down[warp + i * WARPS][s] * across[lane][s];
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < EACH; ++i) down[warp + i * WARPS][lane] = table.finish(sums[i]);
        __syncthreads();
        for (int i = warp; i < WARP; i += WARPS) {
            if (top + i < size && left + lane < size)
                block[(top + i) * stride + left + lane] = top + i == left + lane ? diagonal : (T)down[i][lane];
            if (left < top && top + lane < size) block[(left + i) * stride + top + lane] = (T)down[lane][i];
        }
    }
}

// For level 2's screen, where NaN stands for no test.
extern "C" __global__ void __launch_bounds__(BLOCK, 3) gather_floats(
    const double* values, int64 columns, int64 form, float* entries, const int64* starts, int64 first_node,
    const int64* indptr, const int* candidates, int64 parts) {
    gather<float>({values, columns, form}, {entries, starts, first_node, indptr, candidates}, parts, NOT_A_NUMBER);
}

extern "C" __global__ void __launch_bounds__(BLOCK, 3) gather_doubles(
    const double* values, int64 columns, int64 form, double* entries, const int64* starts, int64 first_node,
    const int64* indptr, const int* candidates, int64 parts) {
    gather<double>({values, columns, form}, {entries, starts, first_node, indptr, candidates}, parts, 1);
}

// A warp per slot: lists the candidates whose noted |r| is within the edge's final limit, as far as there is room.
extern "C" __global__ void __launch_bounds__(BLOCK, 4) list_findings(
    const int64* __restrict__ indptr, const int* __restrict__ candidates, const int* __restrict__ indices,
    const int64* __restrict__ mirror, const double* __restrict__ limits, const int64* __restrict__ offsets,
    const double* __restrict__ best_with, int64 n_slots, int64 room, int64* places, double* found, uint64* count) {
    const int64 slot = warp_index();
    if (slot >= n_slots) return;
    const double limit = limits[min(slot, mirror[slot])];
    const int degree = offsets[slot + 1] - offsets[slot];
    for (int start = 0; start < degree; start += WARP) {
        const int k = start + lane_index();
        const double r = k < degree ? best_with[offsets[slot] + k] : UNBOUNDED;
        const int64 place = warp_append(count, r <= limit);
        if (r <= limit && place < room)
            places[2 * place] = slot, places[2 * place + 1] = candidates[indptr[indices[mirror[slot]]] + k], found[place] = r;
    }
}
