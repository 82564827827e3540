// Variance floors: loadings L and a diagonal D such that R - L'L - D is positive semidefinite on every set of a level,
// for the correlations R of a node's neighbours (docs/algorithm.md). A thread block works on one node, with its threads
// across the columns. Each warp takes sums and maxima for itself, which spares a barrier.

#define EACH_COLUMN(k) ROLLED for (int k = threadIdx.x; k < size; k += BLOCK)
#define EACH_IN_WARP(k) ROLLED for (int k = lane_index(); k < size; k += WARP)

// As in device.py.
__device__ inline int most_factors(int level) { return FACTOR_ROUNDS * FACTORS_PER_MEMBER * level; }

// What the factors so far leave of a block.
struct Rest {
    // The rows after the matrix, whose diagonal is zero. Two directions take turns, and TOPS has a row per member.
    enum { VARIANCE, INVERSE, ENERGY, DIRECTION, SQUARE = DIRECTION + 2, PRODUCT, TOPS };

    double* entries;
    int size;

    __device__ double* of(int j) const { return entries + (int64)j * size; }
    __device__ double* row(int kind) const { return of(size + kind); }

    // Subtracts a factor, whose variances have been taken off already, and sums each row's squares.
    __device__ void remove(const double* source, int stride, const double* loadings) const {
        constexpr int UNROLL = 8;
        __syncthreads();
        EACH_COLUMN(k) {
            const double own = loadings[k];
            double energy = 0;
            // All loads come before the stores, or each would wait for the last.
            ROLLED for (int top = 0; top < size; top += UNROLL) {
                double left[UNROLL];
#pragma unroll
                for (int r = 0, j = top; r < UNROLL; ++r, ++j) {
                    if (j >= size) continue;
                    left[r] = j == k ? 0 : source[(int64)j * stride + k] - loadings[j] * own;
                    energy += left[r] * left[r] * row(INVERSE)[j];
                }
#pragma unroll
                for (int r = 0, j = top; r < UNROLL; ++r, ++j)
                    if (j < size) of(j)[k] = left[r];
            }
            row(ENERGY)[k] = energy * row(INVERSE)[k];
        }
        __syncthreads();
    }

    // Power steps from the row with the most left in it, so that a small module gets a factor as a broad one does.
    // Each keeps half the last direction, or negative eigenvalues, which reach down to -1, could win.
    __device__ void find_factor(double* loadings) const {
        int64 key = 0;
        EACH_IN_WARP(k) key = max(key, (__double_as_longlong(row(ENERGY)[k]) & ~(int64)INDEX_MASK) | k);
        const int start = warp_max(key) & INDEX_MASK;
        EACH_COLUMN(k) row(DIRECTION + 1)[k] = of(start)[k] * row(INVERSE)[k] + 0.5 * (k == start);
        ROLLED for (int step = 1; step <= POWER_STEPS; ++step) {
            const double* direction = row(DIRECTION + step % 2);
            __syncthreads();
            EACH_COLUMN(k) {
                double image = 0;
#pragma unroll 8
                for (int j = 0; j < size; ++j) image += direction[j] * of(j)[k];
                row(DIRECTION + 1 - step % 2)[k] = image * row(INVERSE)[k] + direction[k] / 2;
                row(SQUARE)[k] = direction[k] * direction[k] * row(VARIANCE)[k], row(PRODUCT)[k] = direction[k] * image;
            }
        }
        __syncthreads();
        double product = 0, length = 0, heaviest = 0;
        EACH_IN_WARP(k) product += row(PRODUCT)[k], length += row(SQUARE)[k], heaviest = fmax(heaviest, row(SQUARE)[k]);
        product = warp_sum(product), length = warp_sum(length), heaviest = warp_max(heaviest);
        const double scale = sqrt(fmin(fmax(product, 0.0) / (length * length), FACTOR_SHARE / heaviest));
        EACH_COLUMN(k) {
            loadings[k] = scale * row(DIRECTION + POWER_STEPS % 2)[k] * row(VARIANCE)[k];
            row(VARIANCE)[k] -= loadings[k] * loadings[k];
            row(INVERSE)[k] = 1 / row(VARIANCE)[k];
        }
    }

    // Merges these rows' scaled sizes into the `count` largest of column k, and returns the sum of the first `summed`.
    __device__ double sum_largest(int k, int first, int end, int count, int summed) const {
        ROLLED for (int j = first; j < end; ++j) {
            double entry = fabs(of(j)[k]) * row(SQUARE)[j];
            if (entry <= row(TOPS + count - 1)[k]) continue;
            ROLLED for (int rank = 0; rank < count; ++rank) {
                const double held = row(TOPS + rank)[k];
                row(TOPS + rank)[k] = fmax(entry, held), entry = fmin(entry, held);
            }
        }
        double sum = 0;
        ROLLED for (int rank = 0; rank < summed; ++rank) sum += row(TOPS + rank)[k];
        return sum;
    }

    // Puts the floors into the row PRODUCT. They are safe, and good, if they would be so for sets with one more member,
    // which may be the node. DIRECTION gets the share of each variance that those sets leave.
    __device__ void set_floors(int level, bool& safe, bool& good) const {
        EACH_COLUMN(k) row(SQUARE)[k] = sqrt(row(INVERSE)[k]);
        __syncthreads();
        safe = good = true;
        EACH_COLUMN(k) {
            ROLLED for (int rank = 0; rank < level; ++rank) row(TOPS + rank)[k] = 0;
            const double variance = row(VARIANCE)[k], deviation = sqrt(variance);
            row(PRODUCT)[k] = variance - deviation * sum_largest(k, 0, size - 1, level, level - 1);
            const double lower = variance - deviation * sum_largest(k, size - 1, size, level, level);
            safe &= lower > LEAST_FLOOR, good &= lower > GOOD_FLOOR * variance;
            row(DIRECTION)[k] = lower * row(INVERSE)[k];
        }
        safe = __syncthreads_and(safe), good = __syncthreads_and(good);
    }

    // A member that is picked needs no floor, so it takes most of its entries with the others upon itself.
    __device__ double raised_floor(int k, int level, int picked, double least) const {
        const double spare = least / (level - picked);
        double kept = 1;
        ROLLED for (int rank = 0; rank < level - 1; ++rank) {
            const double share = row(TOPS + rank)[k] * row(SQUARE)[k];
            kept -= rank < level - picked - 1 ? share : share * share / (share + spare);
        }
        return kept * row(VARIANCE)[k];
    }
};

// A node's weights become 1 / floor, then the number of its factors. Below follow a row of weights for each number of
// members that are picked already, the loadings, and after room for the most of those, the duals.
// The weights stay 0 where it has no floors. Floors also prove that none of its tests is undefined.
extern "C" __global__ void __launch_bounds__(BLOCK, 2) find_floors(
    double* entries, const int64* starts, int64 first_node, const int64* indptr, const int* candidates,
    const int64* __restrict__ nodes, int64 n_nodes, int64 level, int64 doubles_each, double* scratch) {
    const Blocks<double> blocks = {entries, starts, first_node, indptr, candidates};
    for (int64 task = blockIdx.x; task < n_nodes; task += gridDim.x) {
        const int64 x = nodes[task];
        const int degree = blocks.degree(x), size = degree + 1, stride = block_stride(degree);
        double *weights = blocks.of(x) + (int64)size * stride, *loadings = weights + (level - 1) * stride;
        const Rest rest = {scratch + blockIdx.x * doubles_each, size};
        __syncthreads();
        EACH_COLUMN(k) rest.row(Rest::VARIANCE)[k] = rest.row(Rest::INVERSE)[k] = 1, loadings[k] = 0;
        rest.remove(blocks.of(x), stride, loadings);
        int n_factors = 0;
        bool safe = false, good = false;
        ROLLED for (int round = 0; round < FACTOR_ROUNDS && !good; ++round) {
            ROLLED for (int left = FACTORS_PER_MEMBER * level; left > 0; --left) {
                rest.find_factor(loadings);
                rest.remove(rest.entries, size, loadings);
                loadings += stride, ++n_factors;
            }
            rest.set_floors(level, safe, good);
        }
        if (!safe) continue;
        double negated_least = -1;
        EACH_IN_WARP(k) negated_least = fmax(negated_least, -rest.row(Rest::DIRECTION)[k]);
        const double least = -warp_max(negated_least);
        EACH_COLUMN(k) {
            weights[k] = k < degree ? 1 / rest.row(Rest::PRODUCT)[k] : n_factors;
            ROLLED for (int picked = 1; picked < level - 1; ++picked)
                weights[(int64)picked * stride + k] = 1 / rest.raised_floor(k, level, picked, least);
        }
        loadings = weights + (level - 1) * stride;
        find_duals(weights, loadings, loadings + most_factors(level) * stride, degree, min(n_factors, COMMON_FACTORS), level);
    }
}
