// Tests whose sets are given: explicit batches, and all small subsets of a pool.

// A thread per test. `table` is the correlation matrix, or standardised rows when `is_matrix` is 0.
// Negative entries of `sets` are padding, and an undefined test gives NaN.
extern "C" __global__ void __launch_bounds__(BLOCK) partial_correlations(
    const double* __restrict__ table, int64 columns, int64 is_matrix, const int* __restrict__ xs,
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
                if (u >= 0 && v >= 0 && is_matrix) correlation = table[u * columns + v];
                if (u >= 0 && v >= 0 && !is_matrix)
                    for (int64 s = 0; s < columns; ++s) correlation += table[u * columns + s] * table[v * columns + s];
                block(i, j) = correlation;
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

// Keeps the test with covariance K / scale if it is defined and the weakest of its kind so far.
__device__ inline void consider(double& best, double xx, double xy, double yy, double scale) {
    if (!(xy * xy >= best * best * xx * yy) && fmin(xx, yy) > MIN_VARIANCE * scale && scale > MIN_VARIANCE)
        best = xy / sqrt(xx * yy);
}

// A thread per job (x, y, via): out[job][whether the set has via][size] is the r nearest zero.
extern "C" __global__ void __launch_bounds__(BLOCK, 2) weakest_in_pools(
    const double* __restrict__ matrix, int64 p, const int* __restrict__ pools, int64 pool_size,
    const int* __restrict__ jobs, int64 n_jobs, int64 max_size, double* out) {
    static_assert(EVIDENCE_SET_SIZE == 3, "the loops below are three deep");
    for (int64 job = thread_index(); job < n_jobs; job += thread_count()) {
        const int x = jobs[3 * job], y = jobs[3 * job + 1], via = jobs[3 * job + 2];
        const double *of_x = matrix + x * p, *of_y = matrix + y * p;
        for (int side = 0; side < 2; ++side) {
            double best[4] = {side ? NOT_A_NUMBER : of_x[y], NOT_A_NUMBER, NOT_A_NUMBER, NOT_A_NUMBER};
            for (int end = 0; end < 2 && max_size >= 1; ++end) {
                const int* pool = pools + (end ? y : x) * pool_size;
                auto usable = [=](int k) { return k >= 0 && k != x && k != y && k != via; };
                int count = 0;
                while (count < pool_size && pool[count] >= 0) ++count;
                // Sets with via take it as their first member.
                for (int i = side ? -1 : 0; i < (side ? 0 : count); ++i) {
                    const int first = side ? via : pool[i];
                    if (side ? via < 0 : !usable(first)) continue;
                    const double* of_first = matrix + first * p;
                    const double fx = of_x[first], fy = of_y[first];
                    const double xx = 1 - fx * fx, xy = of_x[y] - fx * fy, yy = 1 - fy * fy;
                    consider(best[1], xx, xy, yy, 1);
                    for (int j = i + 1; j < count && max_size >= 2; ++j) {
                        const int second = pool[j];
                        const double fs = of_first[second], variance = 1 - fs * fs;
                        if (!usable(second) || !(variance > MIN_VARIANCE)) continue;
                        const double sx = of_x[second] - fx * fs, sy = of_y[second] - fy * fs, inverse = 1 / variance;
                        const double slope_x = sx * inverse, slope_y = sy * inverse;
                        const double xx2 = xx - slope_x * sx, xy2 = xy - slope_x * sy, yy2 = yy - slope_y * sy;
                        consider(best[2], xx2, xy2, yy2, 1);
                        for (int k = j + 1; k < count && max_size >= 3; ++k) {
                            const int third = pool[k];
                            if (!usable(third)) continue;
                            const double ft = of_first[third], shared = matrix[second * p + third] - fs * ft;
                            const double a = of_x[third] - fx * ft - slope_x * shared;
                            const double b = of_y[third] - fy * ft - slope_y * shared;
                            const double v = 1 - ft * ft - shared * shared * inverse;
                            consider(best[3], xx2 * v - a * a, xy2 * v - a * b, yy2 * v - b * b, v);
                        }
                    }
                }
            }
#pragma unroll
            for (int size = 0; size < 4; ++size) out[(job * 2 + side) * 4 + size] = best[size];
        }
    }
}
