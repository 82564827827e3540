// Levels 0 and 1. With c, a, b the correlations of (x, y), (x, k), (y, k), k separates x from y when
// (c - ab)^2 <= tau^2 (1 - a^2)(1 - b^2).

#define SCAN_UNROLL 4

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

// A warp per node: counts its neighbours among the regulators, and ranks the strongest one that each lane saw.
// The matrix has `stride` columns, the regulators first.
// -1 fills empty places. No other regulator's |correlation| with the node is above its weak ceiling.
extern "C" __global__ void __launch_bounds__(BLOCK) survey_rows(
    const double* __restrict__ matrix, int64 stride, int64 n_regulators, int64 n_words, const int* rows,
    const unsigned* parents, const unsigned* pairs, double tau0, int64 p, int64* degrees, int* strong,
    double* strong_values, double* weak_ceilings) {
    const Rules rules = {n_regulators, n_words, rows, parents, pairs, tau0};
    const int lane = lane_index();
    for (int64 x = warp_index(); x < p; x += warp_count()) {
        int degree = 0, best = -1;
        double best_value = 0, runner_up = tau0;
#pragma unroll 4
        for (int y = lane; y < n_regulators; y += WARP) {
            const double c = matrix[x * stride + y];
            if (y == x || fabs(c) <= tau0) continue;
            degree += rules.is_open(x, y, c);
            runner_up = fmax(runner_up, fmin(fabs(c), fabs(best_value)));
            if (fabs(c) > fabs(best_value)) best = y, best_value = c;
        }
        int rank = 0;
        for (int other = 0; other < WARP; ++other) {
            const double rival = fabs(__shfl_sync(ALL_LANES, best_value, other));
            rank += rival > fabs(best_value) || (rival == fabs(best_value) && other < lane);
        }
        strong[x * WARP + rank] = best;
        strong_values[x * WARP + rank] = best_value;
        degree = warp_sum(degree);
        runner_up = warp_max(runner_up);
        if (lane == 0) degrees[x] = degree, weak_ceilings[x] = runner_up;
    }
}

// The whole warp looks for a separator of x and y that is a strong neighbour of neither.
__device__ inline bool scan_pair(
    const double* __restrict__ matrix, int64 p, int x, int y, const double* __restrict__ weak_ceilings,
    const Rules& rules, double tau, uint64& tests) {
    const double* __restrict__ row_x = matrix + x * p;
    const double* __restrict__ row_y = matrix + y * p;
    const double c = row_x[y];
    // A separator needs |ab| >= (|c| - tau) / (1 - tau), which spares most scans, and most reads of row y in the rest.
    const double least_a = ((fabs(c) - tau) / (1 - tau) - BOUND_SLACK) / weak_ceilings[y];
    if (least_a > weak_ceilings[x]) return false;
    for (int start = 0; start < rules.n_regulators; start += SCAN_UNROLL * WARP) {
        double a[SCAN_UNROLL], b[SCAN_UNROLL];
        bool wanted[SCAN_UNROLL], found = false;
#pragma unroll
        for (int i = 0; i < SCAN_UNROLL; ++i) {
            const int k = start + i * WARP + lane_index();
            a[i] = k < rules.n_regulators ? row_x[k] : 0;
            wanted[i] = k < rules.n_regulators && k != x && k != y && !(fabs(a[i]) < least_a);
        }
#pragma unroll
        for (int i = 0; i < SCAN_UNROLL; ++i) b[i] = wanted[i] ? row_y[start + i * WARP + lane_index()] : 0;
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

// A block per regulator x and a lane per y > x: tries the strong neighbours of both, and scans the pairs that are left.
// counters: the edges written, and the tests run.
extern "C" __global__ void __launch_bounds__(BLOCK) thin_rows(
    const double* __restrict__ matrix, int64 p, int64 n_regulators, int64 n_words, const int* rows,
    const unsigned* parents, const unsigned* pairs, double tau0, int64 first_row, int64 end_row, double tau,
    const int* __restrict__ strong, const double* __restrict__ strong_values,
    const double* __restrict__ weak_ceilings, int* edges, uint64* counters) {
    const Rules rules = {n_regulators, n_words, rows, parents, pairs, tau0};
    const int lane = lane_index();
    uint64 tests = 0;
    for (int64 x = first_row + blockIdx.x; x < end_row; x += gridDim.x) {
        for (int64 start = (x / WARP + threadIdx.x / WARP) * WARP; start < p; start += BLOCK) {
            const int64 y = start + lane;
            const double c = y > x && y < p ? matrix[x * p + y] : 0;
            bool alive = rules.is_open(x, y, c);
            for (int rank = 0; rank < WARP && alive; ++rank) {
                const int k = strong[x * WARP + rank];
                if (k < 0) break;
                ++tests;
                const double a = strong_values[x * WARP + rank], b = matrix[k * p + y];
                alive = k == y || !separates(c, a, b, tau * tau) || !rules.is_candidate(x, y, k, a, b);
            }
            unsigned survivors = 0;
            for (unsigned waiting = __ballot_sync(ALL_LANES, alive); waiting; waiting &= waiting - 1) {
                const int bit = __ffs(waiting) - 1;
                const int64 other = start + bit;
                const int k = strong[other * WARP + lane];
                const bool usable = k >= 0 && k != x;
                tests += usable;
                const double a = usable ? matrix[x * p + k] : 0, b = strong_values[other * WARP + lane];
                const bool found =
                    usable && separates(matrix[x * p + other], a, b, tau * tau) && rules.is_candidate(x, other, k, a, b);
                if (__any_sync(ALL_LANES, found)) continue;
                if (!scan_pair(matrix, p, x, other, weak_ceilings, rules, tau, tests)) survivors |= 1u << bit;
            }
            if (!survivors) continue;
            const int64 place = warp_reserve(&counters[0], __popc(survivors)) + __popc(survivors & ((1u << lane) - 1));
            if (survivors >> lane & 1) edges[2 * place] = x, edges[2 * place + 1] = y;
        }
    }
    tests = warp_sum(tests);
    if (lane == 0) atomicAdd(&counters[1], tests);
}

// A warp per pair: the least |r(x, y | k)| within `limit` over the candidates k of either end. `cs` holds r(x, y).
extern "C" __global__ void __launch_bounds__(BLOCK, 4) best_single(
    const double* __restrict__ matrix, int64 stride, int64 n_regulators, int64 n_words, const int* rows,
    const unsigned* parents, const unsigned* pairs, double tau0, const int* xs, const int* ys, const double* cs,
    int64 n_pairs, double limit, double* best) {
    const Rules rules = {n_regulators, n_words, rows, parents, pairs, tau0};
    for (int64 pair = warp_index(); pair < n_pairs; pair += warp_count()) {
        const int x = xs[pair], y = ys[pair];
        const double c = cs[pair];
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
}
