// Level 2: a warp screens an edge's pairs of candidates in float32, and decides in float64 what the error leaves open.
// With p, q, s, t, r the correlations of (x, j), (y, j), (x, k), (y, k), (j, k), all is scaled by 1 - r^2.

struct PairSearch {
    Table table;
    const float* __restrict__ block;
    const int* __restrict__ candidates;
    int x, y, degree, row_of_y;
    int64 slot, edge;
    double *limits, *best_with, tie;
    const int64* __restrict__ offsets;
    bool* undefined;
    float error, c;

    __device__ const float* row(int j) const { return block + (int64)j * block_stride(degree); }
    __device__ float with_x(int k) const { return k < degree ? row(degree)[k] : (float)NOT_A_NUMBER; }
    __device__ float with_y(int k) const {
        return k >= degree ? (float)NOT_A_NUMBER : row_of_y >= 0 ? row(row_of_y)[k] : (float)table.entry(y, candidates[k]);
    }

    __device__ void read_ends() { c = row_of_y >= 0 ? with_x(row_of_y) : (float)table.warp_entry(x, y); }

    // The square of the edge's limit, rounded up; negative once it is removed.
    __device__ float threshold() const {
        const float tau = (float)warp_read(limits + edge);
        return tau * fabsf(tau) * 1.000001f;
    }

    // Whether j and k may separate the ends, or leave the test undefined. False if any input is NaN.
    __device__ bool is_suspect(float p, float q, float s, float t, float r, float tau2) const {
        const float a = s - p * r, b = t - q * r, v = 1 - r * r;
        const float xx = (1 - p * p) * v + error - a * a, yy = (1 - q * q) * v + error - b * b;
        const float xy = fabsf((c - p * q) * v - a * b);
        return (xy * (xy - 2 * error) <= xx * yy * tau2) | ((fminf(xx, yy) <= 2 * error) & (xy >= 0));
    }

    __device__ void decide(int j, int k) const {
        double known[6], *limit = limits + edge;
        const int first = candidates[min(j, k)], second = candidates[max(j, k)];
        ROLLED for (int i = 0; i < 6; ++i) known[i] = table.entry(i == 5 ? first : i % 2 ? y : x, i < 2 ? first : i == 4 ? y : second);
        const double p = known[0], q = known[1], r = known[5], a = known[2] - p * r, b = known[3] - q * r, v = 1 - r * r;
        const double xx = (1 - p * p) * v - a * a, xy = (known[4] - p * q) * v - a * b, yy = (1 - q * q) * v - b * b;
        const double tau = *(volatile double*)limit;
        if (v <= MIN_VARIANCE || fmin(xx, yy) <= MIN_VARIANCE * v) {
            undefined[edge] = true;
        } else if (xy * xy <= tau * tau * xx * yy && !best_with) {
            *(volatile double*)limit = -1;
        } else if (xy * xy <= tau * tau * xx * yy) {
            const double found = fabs(xy) / sqrt(xx * yy);
            double* notes = best_with + offsets[slot];
            atomic_lower(limit, found + tie), atomic_lower(notes + j, found), atomic_lower(notes + k, found);
        }
    }

    // The candidates that alone come closest to separating the edge settle nearly all that goes. Returns the tests.
    __device__ int try_favourites() const {
        unsigned best = 0;
        ROLLED for (int k = lane_index(); k < degree; k += WARP) {
            const float p = with_x(k), q = with_y(k), closeness = 1 - fabsf(c - p * q) * rsqrtf((1 - p * p) * (1 - q * q));
            if (closeness > 0) best = max(best, (unsigned)(closeness * KEY_STEPS + 1) * (INDEX_MASK + 1) + k);
        }
        int tests = 0;
        ROLLED for (int turn = 0; turn < FAVOURITES; ++turn) {
            const unsigned chosen = warp_max(best);
            if (!chosen) break;
            if (best == chosen) best = 0;
            const int j = chosen & INDEX_MASK;
            const float p = with_x(j), q = with_y(j);
            ROLLED for (int start = 0; start < degree; start += WARP) {
                const int k = start + lane_index();
                const float tau2 = threshold();
                if (tau2 < 0) return tests;
                if (k < degree && is_suspect(p, q, with_x(k), with_y(k), row(j)[k], tau2)) decide(j, k);
                tests += min(degree - start, WARP);
                __syncwarp();
            }
        }
        return tests;
    }

    // One part of all pairs, tile by tile with a lane per k. Returns the tests.
    __device__ unsigned try_all(int part, int parts) const {
        const int lane = lane_index();
        unsigned tests = 0;
        ROLLED for (int across = part * WARP; across < degree; across += parts * WARP) {
            const int k = across + lane;
            const float s = with_x(k), t = with_y(k);
            ROLLED for (int top = 0; top <= across; top += WARP) {
                const float ps = with_x(top + lane), qs = with_y(top + lane), tau2 = threshold();
                if (tau2 < 0) return tests;
                const float* column = row(top) + min(k, degree);
                const int height = min(degree - top, WARP);
                tests += top < across ? WARP * min(degree - across, WARP) : height * (height - 1) / 2;
                unsigned suspects = 0;
#pragma unroll 8
                for (int i = 0; i < height; ++i) {
                    const float p = __shfl_sync(ALL_LANES, ps, i), q = __shfl_sync(ALL_LANES, qs, i);
                    suspects |= (unsigned)is_suspect(p, q, s, t, column[i * block_stride(degree)], tau2) << i;
                }
                for (; suspects && top + __ffs(suspects) <= k; suspects &= suspects - 1) decide(top + __ffs(suspects) - 1, k);
                __syncwarp();
            }
        }
        return tests;
    }
};

// First tries the favourites of the slots from `first_slot` on, and lists in `left` those that stay open.
// Launched again with some `parts`, so many warps try all pairs for each: by then both ends have had their favourites.
extern "C" __global__ void __launch_bounds__(BLOCK, 3) search_pairs(
    const double* values, int64 columns, int64 form, float* entries, const int64* starts, int64 first_node,
    const int64* indptr, const int* candidates, const int* __restrict__ indices, const int64* __restrict__ mirror,
    const bool* __restrict__ pending, double* limits, bool* undefined, double tie, const int64* __restrict__ offsets,
    double* best_with, double error, int64 first_slot, int64 end_slot, int64* left, uint64* counters, int64 parts) {
    const Blocks<float> blocks = {entries, starts, first_node, indptr, candidates};
    const int64 count = parts ? counters[HANDED_BACK] * parts : end_slot - first_slot;
    uint64 tests = 0;
    for (int64 turn = warp_index(); turn < count; turn = warp_count() + (parts ? warp_reserve(&counters[CLAIMED], 1) : turn)) {
        const int64 slot = parts ? left[turn / parts] : first_slot + turn, edge = min(slot, mirror[slot]);
        if (!pending[slot] || warp_read(limits + edge) < 0) continue;
        const int x = indices[mirror[slot]], y = indices[slot];
        PairSearch search = {
            {values, columns, form}, blocks.of(x), candidates + indptr[x], x, y, blocks.degree(x),
            blocks.row_of(x, y), slot, edge, limits, best_with, tie, offsets, undefined, (float)error, 0};
        search.read_ends();
        tests += parts ? search.try_all(turn % parts, parts) : search.try_favourites();
        if (!parts && warp_read(limits + edge) >= 0 && lane_index() == 0)
            left[atomicAdd(&counters[HANDED_BACK], (uint64)1)] = slot;
    }
    if (lane_index() == 0 && tests) atomicAdd(&counters[TESTS], tests);
}
