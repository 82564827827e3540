// Levels 0 and 1. With c, a, b the correlations of (x, y), (x, k), (y, k), k separates x from y when
// (c - ab)^2 <= tau^2 (1 - a^2)(1 - b^2).

#define SCAN_UNROLL 4
#define KEPT_BY_LANE 4

__device__ inline bool separates(double c, double a, double b, double tau2) {
    const double gap = c - a * b;
    return gap * gap <= tau2 * (1 - a * a) * (1 - b * b);
}

// The Permissions of constraints.py, and level 0's threshold. The regulators are the first nodes.
struct Rules {
    int64 n_regulators, n_words;
    const int* __restrict__ rows;
    const unsigned *__restrict__ parents, *__restrict__ pairs;
    double tau0;

    __device__ bool has(const unsigned* bits, int x, int y) const { return bits[rows[x] * n_words + y / 32] >> y % 32 & 1; }
    __device__ bool is_open(int x, int y, double c) const { return fabs(c) > tau0 && has(pairs, x, y); }
    __device__ bool is_candidate(int x, int y, int k, double a, double b) const {
        return (fabs(a) > tau0 && has(parents, x, k)) || (fabs(b) > tau0 && has(parents, y, k));
    }
};

// A warp per node: counts its neighbours among the regulators, and lists up to STRONG of them from the strongest down.
// -1 fills empty places. No other regulator's |correlation| with the node is above its weak ceiling.
extern "C" __global__ void __launch_bounds__(BLOCK) survey_rows(
    const double* __restrict__ matrix, int64 stride, int64 n_regulators, int64 n_words, const int* rows,
    const unsigned* parents, const unsigned* pairs, double tau0, int* strong, double* strong_values,
    double* weak_ceilings, int64 p, int64* degrees) {
    const Rules rules = {n_regulators, n_words, rows, parents, pairs, tau0};
    const int lane = lane_index();
    for (int64 x = warp_index(); x < p; x += warp_count()) {
        unsigned kept[KEPT_BY_LANE] = {}, dropped = 0;
        int degree = 0, ranks[KEPT_BY_LANE] = {}, n_kept = 0;
#pragma unroll 4
        for (int y = lane; y < n_regulators; y += WARP) {
            const double c = matrix[x * stride + y];
            if (y == x || fabs(c) <= tau0) continue;
            degree += rules.is_open(x, y, c);
            unsigned key = (unsigned)(fabsf((float)c) * KEY_STEPS + 1.01f) * (INDEX_MASK + 1) + y;
#pragma unroll
            for (int i = 0; i < KEPT_BY_LANE; ++i) {
                const unsigned larger = max(key, kept[i]);
                key = min(key, kept[i]), kept[i] = larger;
            }
            dropped = max(dropped, key);
        }
        ROLLED for (int other = 0; other < WARP; ++other) {
#pragma unroll
            for (int j = 0; j < KEPT_BY_LANE; ++j) {
                const unsigned rival = __shfl_sync(ALL_LANES, kept[j], other);
                n_kept += rival != 0;
#pragma unroll
                for (int i = 0; i < KEPT_BY_LANE; ++i) ranks[i] += rival > kept[i];
            }
        }
#pragma unroll
        for (int i = 0; i < KEPT_BY_LANE; ++i) {
            const int y = kept[i] & INDEX_MASK;
            if (ranks[i] >= STRONG) dropped = max(dropped, kept[i]);
            else if (kept[i]) strong[x * STRONG + ranks[i]] = y, strong_values[x * STRONG + ranks[i]] = matrix[x * stride + y];
        }
        for (int rank = n_kept + lane; rank < STRONG; rank += WARP) strong[x * STRONG + rank] = -1, strong_values[x * STRONG + rank] = 0;
        degree = warp_sum(degree);
        const double ceiling = (double)(warp_max(dropped) / (INDEX_MASK + 1)) / KEY_STEPS;
        if (lane == 0) degrees[x] = degree, weak_ceilings[x] = fmax(ceiling, tau0);
    }
}

// A whole warp's search for a separator of one pair.
struct SingleSearch {
    const double* __restrict__ matrix;
    int64 stride;
    Rules rules;
    const int* __restrict__ strong;
    const double *__restrict__ strong_values, *__restrict__ weak_ceilings;
    double tau;
    uint64 tests;

    // Tries the strong neighbours of `end` from the given rank on, unless they are weaker than `least`.
    __device__ bool among_strong(int64 end, int64 other, double c, int first_rank, double least) {
        bool found = false;
#pragma unroll
        for (int start = 0; start < STRONG; start += WARP) {
            const int rank = start + lane_index(), k = strong[end * STRONG + rank];
            const double a = strong_values[end * STRONG + rank];
            if (k < 0 || k == other || rank < first_rank || fabs(a) < least) continue;
            const double b = matrix[other * stride + k];
            found |= separates(c, a, b, tau * tau) && rules.is_candidate(end, other, k, a, b);
            ++tests;
        }
        return __any_sync(ALL_LANES, found);
    }

    // Tries all whose |correlation| with x is at least `least`.
    __device__ bool in_rows(int64 x, int64 y, double c, double least) {
        for (int start = 0; start < rules.n_regulators; start += SCAN_UNROLL * WARP) {
            double a[SCAN_UNROLL], b[SCAN_UNROLL];
            bool wanted[SCAN_UNROLL], found = false;
#pragma unroll
            for (int i = 0; i < SCAN_UNROLL; ++i) {
                const int k = start + i * WARP + lane_index();
                a[i] = k < rules.n_regulators ? matrix[x * stride + k] : 0;
                wanted[i] = k < rules.n_regulators && k != x && k != y && !(fabs(a[i]) < least);
            }
#pragma unroll
            for (int i = 0; i < SCAN_UNROLL; ++i) b[i] = wanted[i] ? matrix[y * stride + start + i * WARP + lane_index()] : 0;
#pragma unroll
            for (int i = 0; i < SCAN_UNROLL; ++i) {
                tests += wanted[i];
                found |= wanted[i] && separates(c, a[i], b[i], tau * tau) &&
                         rules.is_candidate(x, y, start + i * WARP + lane_index(), a[i], b[i]);
            }
            if (__any_sync(ALL_LANES, found)) return true;
        }
        return false;
    }

    // A separator needs |ab| >= (|c| - tau) / (1 - tau), so it is nearly always a strong neighbour of one end.
    // The `tried` strongest of x are left out.
    __device__ bool is_separated(int64 x, int64 y, double c, int tried) {
        const double product = (fabs(c) - tau) / (1 - tau) - BOUND_SLACK, least_of_x = product / weak_ceilings[y];
        if (among_strong(y, x, c, 0, product) || among_strong(x, y, c, tried, least_of_x)) return true;
        return !(least_of_x > weak_ceilings[x]) && in_rows(x, y, c, least_of_x);
    }
};

// A block per regulator x and a lane per y > x: sweeps x's strongest neighbours, and searches the pairs that are left.
// `alive` gets a bit per survivor in words of WARP bits, and `counts` their number. counters: edges, and tests.
extern "C" __global__ void __launch_bounds__(BLOCK, 4) thin_rows(
    const double* __restrict__ matrix, int64 p, int64 n_regulators, int64 n_words, const int* rows,
    const unsigned* parents, const unsigned* pairs, double tau0, const int* __restrict__ strong,
    const double* __restrict__ strong_values, const double* __restrict__ weak_ceilings, double tau, int64 first_row,
    int64 words_per_row, unsigned* alive, int* counts, uint64* counters) {
    const Rules rules = {n_regulators, n_words, rows, parents, pairs, tau0};
    SingleSearch search = {matrix, p, rules, strong, strong_values, weak_ceilings, tau, 0};
    const int64 x = first_row + blockIdx.x;
    const int lane = lane_index();
    int count = 0;
    for (int word = x / WARP + threadIdx.x / WARP; word < words_per_row; word += BLOCK / WARP) {
        const int y = word * WARP + lane;
        const double c = y > x && y < p ? matrix[x * p + y] : 0;
        bool is_open = rules.is_open(x, y, c);
        ROLLED for (int rank = 0; rank < SWEPT && is_open; rank += SWEEP_STEP) {
            int k[SWEEP_STEP];
            double b[SWEEP_STEP];
#pragma unroll
            for (int i = 0; i < SWEEP_STEP; ++i) k[i] = strong[x * STRONG + rank + i], b[i] = k[i] < 0 ? 0 : matrix[k[i] * p + y];
#pragma unroll
            for (int i = 0; i < SWEEP_STEP; ++i) {
                if (!is_open || k[i] < 0 || k[i] == y) continue;
                const double a = strong_values[x * STRONG + rank + i];
                is_open = !separates(c, a, b[i], tau * tau) || !rules.is_candidate(x, y, k[i], a, b[i]);
                ++search.tests;
            }
        }
        unsigned survivors = __ballot_sync(ALL_LANES, is_open);
        for (unsigned waiting = survivors; waiting; waiting &= waiting - 1) {
            const int bit = __ffs(waiting) - 1;
            if (search.is_separated(x, word * WARP + bit, __shfl_sync(ALL_LANES, c, bit), SWEPT)) survivors ^= 1u << bit;
        }
        if (lane == 0) alive[blockIdx.x * words_per_row + word] = survivors;
        count += __popc(survivors);
    }
    const uint64 tests = warp_sum(search.tests);
    if (lane == 0 && count) atomicAdd(&counts[blockIdx.x], count), atomicAdd(&counters[0], (uint64)count);
    if (lane == 0 && tests) atomicAdd(&counters[1], tests);
}

// A warp per row of `thin_rows`: writes its survivors, so that all come out sorted.
extern "C" __global__ void __launch_bounds__(BLOCK) list_survivors(
    int64 first_row, int64 words_per_row, const unsigned* __restrict__ alive, const int* __restrict__ counts,
    int64 n_rows, int* edges) {
    const int64 row = warp_index(), x = first_row + row;
    if (row >= n_rows || !counts[row]) return;
    const int lane = lane_index();
    int64 place = 0;
#pragma unroll 4
    for (int earlier = lane; earlier < row; earlier += WARP) place += counts[earlier];
    place = warp_sum(place);
    for (int start = x / WARP; start < words_per_row; start += WARP) {
        const unsigned mine = start + lane < words_per_row ? alive[row * words_per_row + start + lane] : 0;
        for (unsigned filled = __ballot_sync(ALL_LANES, mine != 0); filled; filled &= filled - 1) {
            const int word = __ffs(filled) - 1;
            const unsigned bits = __shfl_sync(ALL_LANES, mine, word);
            int* edge = edges + 2 * (place + __popc(bits & ((1u << lane) - 1)));
            if (bits >> lane & 1) edge[0] = x, edge[1] = (start + word) * WARP + lane;
            place += __popc(bits);
        }
    }
}

// A warp per pair: whether level 1 separates it. The table gives its own correlation, which a panel does not hold.
extern "C" __global__ void __launch_bounds__(BLOCK, 3) has_single(
    const double* __restrict__ matrix, int64 stride, int64 n_regulators, int64 n_words, const int* rows,
    const unsigned* parents, const unsigned* pairs, double tau0, const int* __restrict__ strong,
    const double* __restrict__ strong_values, const double* __restrict__ weak_ceilings, const double* values,
    int64 columns, int64 form, const int* xs, const int* ys, int64 n_pairs, double tau, bool* found) {
    const Rules rules = {n_regulators, n_words, rows, parents, pairs, tau0};
    SingleSearch search = {matrix, stride, rules, strong, strong_values, weak_ceilings, tau, 0};
    const int64 pair = warp_index();
    if (pair >= n_pairs) return;
    const bool separated = search.is_separated(xs[pair], ys[pair], Table{values, columns, form}.warp_entry(xs[pair], ys[pair]), 0);
    if (lane_index() == 0) found[pair] = separated;
}

// A warp per pair: the least |r(x, y | k)| within `limit` over the candidates k of either end.
extern "C" __global__ void __launch_bounds__(BLOCK, 4) best_single(
    const double* __restrict__ matrix, int64 stride, int64 n_regulators, int64 n_words, const int* rows,
    const unsigned* parents, const unsigned* pairs, double tau0, const double* values, int64 columns, int64 form,
    const int* xs, const int* ys, int64 n_pairs, double limit, double* best) {
    const Rules rules = {n_regulators, n_words, rows, parents, pairs, tau0};
    const int64 pair = warp_index();
    if (pair >= n_pairs) return;
    const int x = xs[pair], y = ys[pair];
    const double c = Table{values, columns, form}.warp_entry(x, y);
    double least = UNBOUNDED, limit2 = limit * limit;
#pragma unroll 4
    for (int k = lane_index(); k < n_regulators; k += WARP) {
        const double a = matrix[x * stride + k], b = matrix[y * stride + k];
        if (k == x || k == y || !separates(c, a, b, limit2) || !rules.is_candidate(x, y, k, a, b)) continue;
        least = limit2 = (c - a * b) * (c - a * b) / ((1 - a * a) * (1 - b * b));
    }
    least = -warp_max(-least);
    if (lane_index() == 0) best[pair] = sqrt(least);
}
