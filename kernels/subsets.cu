// Tests whose sets are given: explicit batches, and all subsets of a pool.

// A thread per test. `table` holds correlations in the given `form` of config.py.
// Negative entries of `sets` are padding, and an undefined test gives NaN.
extern "C" __global__ void __launch_bounds__(BLOCK) partial_correlations(
    const double* __restrict__ table, int64 columns, int64 form, const int* __restrict__ xs,
    const int* __restrict__ ys, const int* __restrict__ sets, int64 set_size, int64 n_tests, double* scratch,
    double* out) {
    // Each thread's triangle is interleaved with the others', so that accesses coalesce.
    auto block = [=](int64 i, int64 j) -> double& {
        return scratch[(i * (i + 1) / 2 + j) * thread_count() + thread_index()];
    };
    for (int64 test = thread_index(); test < n_tests; test += thread_count()) {
        auto node = [=](int i) -> int64 { return i == 0 ? xs[test] : i == 1 ? ys[test] : sets[test * set_size + i - 2]; };
        for (int i = 0; i < set_size + 2; ++i) {
            block(i, i) = 1;
            for (int j = 0; j < i; ++j) {
                const int64 u = node(i), v = node(j);
                double correlation = 0;
                if (u >= 0 && v >= 0 && form == MATRIX) correlation = table[u * columns + v];
                if (u >= 0 && v >= 0 && form != MATRIX)
                    for (int64 s = 0; s < columns; ++s) correlation += table[u * columns + s] * table[v * columns + s];
                block(i, j) = form == SINE_ROWS ? 2 * sinpi(correlation / 6) : correlation;
            }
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

// A thread per task (x, y, via, n_fixed, mask) walks the subsets depth first, as Device.tally_subsets describes.
extern "C" __global__ void __launch_bounds__(BLOCK, 2) tally_subsets(
    const double* __restrict__ matrix, int64 p, const int* __restrict__ pools, int64 pool_size,
    const int* __restrict__ tasks, int64 n_tasks, const double* __restrict__ taus, int64 n_sizes, double* scratch,
    int* numbers, double* weakest, int64* counts) {
    // Per depth and candidate. After the last candidate, the first three hold the ends' xx, yy and xy.
    enum { OF_X, OF_Y, OF_SELF, COVARIANCE, SLOPE, FIELDS };
    // Each thread's working memory is interleaved with the others', so that accesses coalesce.
    auto at = [=](int depth, int k, int field) -> double& {
        return scratch[((depth * (pool_size + 2) + k) * FIELDS + field) * thread_count() + thread_index()];
    };
    auto node = [=](int k) -> int& { return numbers[k * thread_count() + thread_index()]; };
    auto pick = [=](int depth) -> int& { return node(pool_size + 1 + depth); };
    for (int64 task = thread_index(); task < n_tasks; task += thread_count()) {
        const int via = tasks[5 * task + 2], n_fixed = tasks[5 * task + 3], mask = tasks[5 * task + 4];
        double* best = weakest + task * 2 * n_sizes;
        for (int i = 0; i < 2 * n_sizes; ++i) best[i] = NOT_A_NUMBER;
        int n_without = 0, n_with = 0;
        for (int end = 0; end < 2; ++end) {
            const int x = tasks[5 * task + end], y = tasks[5 * task + 1 - end];
            int m = 0;
            for (int i = -1; i < pool_size; ++i) {
                const int k = i < 0 ? via : pools[x * pool_size + i];
                if (k < 0 || k == y || (k == via && i >= 0)) continue;
                at(0, m, OF_X) = matrix[x * p + k], at(0, m, OF_Y) = matrix[y * p + k], at(0, m, OF_SELF) = 1;
                node(m++) = k;
            }
            double kxx = 1, kyy = 1, kxy = matrix[x * p + y];
            if (!mask) best[0] = kxy, n_without += fabs(kxy) <= taus[0];
            bool has_via = false;
            // `start` is one past the set's last member, and j the next candidate to add.
            for (int depth = 0, start = 0, j = 0; n_sizes > 1; ++j) {
                const int due = mask >> start ? start + __ffs(mask >> start) - 1 : -1;
                j = max(j, due >= 0 ? due : n_fixed);
                if (j >= m || (due >= 0 && j > due)) {
                    if (--depth < 0) break;
                    j = pick(depth), start = depth ? pick(depth - 1) + 1 : 0;
                    kxx = at(depth, m, OF_X), kyy = at(depth, m, OF_Y), kxy = at(depth, m, OF_SELF);
                    continue;
                }
                const double a = at(depth, j, OF_X), b = at(depth, j, OF_Y), v = at(depth, j, OF_SELF);
                // The ends' covariance with j in the set, times v, which spares the division.
                const double xx = kxx * v - a * a, xy = kxy * v - a * b, yy = kyy * v - b * b;
                if (!(v > MIN_VARIANCE && fmin(xx, yy) > MIN_VARIANCE * v)) continue;
                const int size = depth + 1;
                if (depth == 0) has_via = j == 0 && via >= 0;
                if (!(mask >> (j + 1))) {
                    if (xy * xy <= taus[size] * taus[size] * xx * yy) n_with += has_via, n_without += !has_via;
                    double& least = best[has_via * n_sizes + size];
                    if (!(xy * xy >= least * least * xx * yy)) least = xy / sqrt(xx * yy);
                }
                if (size + 1 == n_sizes || j + 1 == m) continue;
                const double inverse = 1 / v;
                for (int k = j + 1; k < m; ++k) {
                    double shared = matrix[node(j) * p + node(k)];
#pragma unroll 1
                    for (int member = 0; member < depth; ++member)
                        shared -= at(member, j, COVARIANCE) * at(member, k, SLOPE);
                    const double slope = shared * inverse;
                    at(depth, k, COVARIANCE) = shared, at(depth, k, SLOPE) = slope;
                    at(size, k, OF_X) = at(depth, k, OF_X) - a * slope;
                    at(size, k, OF_Y) = at(depth, k, OF_Y) - b * slope;
                    at(size, k, OF_SELF) = at(depth, k, OF_SELF) - shared * slope;
                }
                at(depth, m, OF_X) = kxx, at(depth, m, OF_Y) = kyy, at(depth, m, OF_SELF) = kxy;
                kxx = xx * inverse, kyy = yy * inverse, kxy = xy * inverse;
                pick(depth++) = j, start = j + 1;
            }
        }
        counts[2 * task] = n_without, counts[2 * task + 1] = n_with;
    }
}
