// Tests whose sets are given: explicit batches, and all subsets of a pool.

// A thread per test. Negative entries of `sets` are padding, and an undefined test gives NaN.
extern "C" __global__ void __launch_bounds__(BLOCK) partial_correlations(
    const double* values, int64 columns, int64 form, const int* __restrict__ xs,
    const int* __restrict__ ys, const int* __restrict__ sets, int64 set_size, int64 n_tests, double* scratch,
    double* out) {
    const Table table = {values, columns, form};
    // Each thread's triangle is interleaved with the others', so that accesses coalesce.
    auto block = [=](int64 i, int64 j) -> double& {
        return scratch[(i * (i + 1) / 2 + j) * thread_count() + thread_index()];
    };
    for (int64 test = thread_index(); test < n_tests; test += thread_count()) {
        auto node = [=](int i) -> int64 { return i == 0 ? xs[test] : i == 1 ? ys[test] : sets[test * set_size + i - 2]; };
        for (int i = 0; i < set_size + 2; ++i) {
            block(i, i) = 1;
            for (int j = 0; j < i; ++j) block(i, j) = node(i) >= 0 && node(j) >= 0 ? table.entry(node(i), node(j)) : 0;
        }
        bool defined = true;
        for (int k = set_size + 1; k > 1; --k) {
            defined &= block(k, k) > MIN_VARIANCE;
            for (int i = 0; i < k; ++i) {
                const double slope = block(k, i) / block(k, k);
                for (int j = 0; j <= i; ++j) block(i, j) -= slope * block(k, j);
            }
        }
        defined &= block(0, 0) > MIN_VARIANCE && block(1, 1) > MIN_VARIANCE;
        out[test] = defined ? block(1, 0) / sqrt(block(0, 0) * block(1, 1)) : NOT_A_NUMBER;
    }
}

// What one lane has seen of the sets without via, or of those with it.
struct Weakest {
    double statistic, correlation;
    int separating;

    // From the ends' covariance, at any scale.
    __device__ void note(double xx, double xy, double yy, double tau, double weight) {
        separating += xy * xy <= tau * tau * xx * yy;
        // atanh r is at least r.
        if (!(xy * xy * weight * weight < statistic * statistic * xx * yy)) return;
        const double r = xy / sqrt(xx * yy), found = weight * atanh(fabs(r) > NEARLY_ONE ? BELOW_ONE : fabs(r));
        if (found < statistic) statistic = found, correlation = r;
    }

    __device__ void write(double* statistics, double* correlations, int64* counts) const {
        const double least = -warp_max(-statistic);
        const int total = warp_sum(separating);
        if (lane_index() == __ffs(__ballot_sync(ALL_LANES, statistic == least)) - 1)
            *statistics = statistic, *correlations = correlation, *counts = total;
    }
};

// A warp per task (x, y, via, n_fixed, mask) walks the prefixes of the subsets that Searcher.tally_subsets describes,
// with its lanes across their last members. `sizes` holds a threshold for each size of set, and then a weight for each.
extern "C" __global__ void __launch_bounds__(BLOCK, 2) tally_subsets(
    const double* values, int64 columns, int64 form, const int* __restrict__ pools, int64 pool_size,
    const int* __restrict__ tasks, int64 n_tasks, const double* __restrict__ sizes, int64 n_sizes, double* scratch,
    double* statistics, double* correlations, int64* counts) {
    // Per depth and candidate. After the last candidate: the ends' xx, yy and xy, and the candidate that was picked.
    enum { OF_X, OF_Y, OF_SELF, OF_PICK, FIELDS };
    const Table table = {values, columns, form};
    const int lane = lane_index(), width = pool_size + 3;
    __shared__ int all_nodes[BLOCK / WARP][MAX_EXHAUSTIVE_DEGREE + 3];
    int* nodes = all_nodes[threadIdx.x / WARP];
    double* block = scratch + warp_index() * width * (width + n_sizes * FIELDS);
    auto at = [=](int depth, int field, int k) -> double& { return block[(width + depth * FIELDS + field) * width + k]; };
    for (int64 task = warp_index(); task < n_tasks; task += warp_count()) {
        const int via = tasks[5 * task + 2], n_fixed = tasks[5 * task + 3], mask = tasks[5 * task + 4];
        Weakest without = {NO_EVIDENCE, NOT_A_NUMBER, 0}, with = without;
        ROLLED for (int end = 0; end < 2; ++end) {
            const int x = tasks[5 * task + end], y = tasks[5 * task + 1 - end];
            int m = 0;
            __syncwarp();
            ROLLED for (int start = -1; start < pool_size; start += WARP) {
                const int i = start + lane, k = i < 0 ? via : i < pool_size ? pools[x * pool_size + i] : -1;
                const unsigned taken = __ballot_sync(ALL_LANES, k >= 0 && k != y && (k != via || i < 0));
                if (taken >> lane & 1) nodes[m + __popc(taken & ((1u << lane) - 1))] = k;
                m += __popc(taken);
            }
            if (lane == 0) nodes[m] = x, nodes[m + 1] = y;
            __syncwarp();
            // The rows of x and y are those of depth 0.
            ROLLED for (int entry = lane; entry < (m + 2) * (m + 1); entry += WARP) {
                const int j = entry / (m + 1), k = entry % (m + 1);
                if (j == m && k == m) continue;
                if (j < m && (k <= j || k == m)) continue;
                double& place = j < m ? block[j * width + k] : at(0, k == m ? OF_SELF : j - m, k);
                place = table.entry(nodes[j], nodes[k]);
            }
            ROLLED for (int k = lane; k < m; k += WARP) at(0, OF_SELF, k) = 1;
            if (lane == 0) at(0, OF_X, m) = at(0, OF_Y, m) = 1;
            __syncwarp();
            if (!mask && lane == 0) without.note(1, at(0, OF_SELF, m), 1, sizes[0], sizes[n_sizes]);
            // `start` is one past the prefix's last member, and j the next candidate to extend it.
            for (int depth = 0, start = 0, j = -1; n_sizes > 1;) {
                const int due = mask >> start ? start + __ffs(mask >> start) - 1 : -1, size = depth + 1;
                const int first = due >= 0 ? due : max(start, n_fixed), last = due >= 0 ? min(due + 1, m) : m;
                const double kxx = at(depth, OF_X, m), kyy = at(depth, OF_Y, m), kxy = at(depth, OF_SELF, m);
                double a, b, v, xx, xy, yy;
                // The ends' covariance with k in the set, times v, which spares the division.
                auto is_defined_with = [&](int k) {
                    a = at(depth, OF_X, k), b = at(depth, OF_Y, k), v = at(depth, OF_SELF, k);
                    xx = kxx * v - a * a, xy = kxy * v - a * b, yy = kyy * v - b * b;
                    return v > MIN_VARIANCE && fmin(xx, yy) > MIN_VARIANCE * v;
                };
                ROLLED for (int k = first + lane; j < 0 && k < last; k += WARP) {
                    if (mask >> (k + 1) || !is_defined_with(k)) continue;
                    const bool has_via = via >= 0 && (depth ? (int)at(0, OF_PICK, m) : k) == 0;
                    Weakest seen = has_via ? with : without;
                    seen.note(xx, xy, yy, sizes[size], sizes[n_sizes + size]);
                    if (has_via) with = seen;
                    else without = seen;
                }
                j = max(j, first);
                if (size + 1 == n_sizes || j >= last || j + 1 >= m) {
                    if (--depth < 0) break;
                    j = (int)at(depth, OF_PICK, m) + 1, start = depth ? (int)at(depth - 1, OF_PICK, m) + 1 : 0;
                    continue;
                }
                if (!is_defined_with(j)) {
                    ++j;
                    continue;
                }
                const double inverse = 1 / v, root = sqrt(inverse);
                __syncwarp();
                ROLLED for (int k = j + 1 + lane; k < m; k += WARP) {
                    double shared = block[j * width + k];
                    ROLLED for (int member = 0; member < depth; ++member) shared -= at(member, OF_PICK, j) * at(member, OF_PICK, k);
                    const double slope = shared * inverse;
                    at(depth, OF_PICK, k) = shared * root;
                    at(size, OF_X, k) = at(depth, OF_X, k) - a * slope;
                    at(size, OF_Y, k) = at(depth, OF_Y, k) - b * slope;
                    at(size, OF_SELF, k) = at(depth, OF_SELF, k) - shared * slope;
                }
                if (lane == 0) {
                    at(size, OF_X, m) = xx * inverse, at(size, OF_Y, m) = yy * inverse, at(size, OF_SELF, m) = xy * inverse;
                    at(depth, OF_PICK, m) = j;
                }
                __syncwarp();
                ++depth, start = j + 1, j = -1;
            }
        }
        without.write(statistics + 2 * task, correlations + 2 * task, counts + 2 * task);
        with.write(statistics + 2 * task + 1, correlations + 2 * task + 1, counts + 2 * task + 1);
    }
}
