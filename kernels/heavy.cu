// The deep search's bound at level 2, in float32: of a pair that separates, one candidate must be heavy.

// A thread block per node: below its weights, the loadings and then the duals. `shared` is as in shared_floors.py.
extern "C" __global__ void __launch_bounds__(BLOCK, 3) spread_floors(
    float* entries, const int64* starts, int64 first_node, const int64* indptr, const int* candidates,
    const float* __restrict__ shared) {
    const Blocks<float> blocks = {entries, starts, first_node, indptr, candidates};
    const int64 x = first_node + blockIdx.x;
    if (!blocks.has_room_for_floors(x)) return;
    const int degree = blocks.degree(x), stride = block_stride(degree);
    float* weights = blocks.of(x) + (int64)(degree + 1) * stride;
    for (int k = threadIdx.x; k < degree; k += BLOCK)
        for (int i = 0; i <= SHARED_FACTORS; ++i) weights[i * stride + k] = shared[blocks.node(x, k) * (SHARED_FACTORS + 1) + i];
    find_duals(weights, weights + stride, weights + (SHARED_FACTORS + 1) * stride, degree, SHARED_FACTORS, 2);
}

// Pairs up to a warp of listed candidates with all others.
__device__ inline void try_rows(const PairSearch& search, const int* listed, int count) {
    const int mine = lane_index() < count ? listed[lane_index()] : search.degree;
    const float ps = search.with_x(mine), qs = search.with_y(mine);
    ROLLED for (int across = 0; across < search.degree; across += WARP) {
        const int k = across + lane_index();
        const float s = search.with_x(k), t = search.with_y(k), tau2 = search.threshold();
        if (tau2 < 0) return;
        unsigned suspects = 0;
#pragma unroll 4
        for (int i = 0; i < count; ++i) {
            const float p = __shfl_sync(ALL_LANES, ps, i), q = __shfl_sync(ALL_LANES, qs, i);
            suspects |= (unsigned)search.is_suspect(p, q, s, t, search.row(listed[i])[min(k, search.degree)], tau2) << i;
        }
        for (; suspects; suspects &= suspects - 1) search.decide(listed[__ffs(suspects) - 1], k);
        __syncwarp();
    }
}

// Tries the heavy candidates' rows, and returns how many they are. Or -1, if all pairs are less work.
__device__ inline int try_heavy(const PairSearch& search, int* listed) {
    const int degree = search.degree, y = search.row_of_y, lane = lane_index();
    const float *weights = search.row(degree + 1), limit = fmaxf((float)warp_read(search.limits + search.edge), 0);
    CommonFactor<float, SHARED_FACTORS> z = {
        weights, search.row(degree + 2), search.row(degree + 2 + SHARED_FACTORS), degree, SHARED_FACTORS};
    const float balance = z.fit([&](int k) { return search.with_x(k); }, [&](int k) { return search.with_y(k); }, search.c, y);
    float spread = 0;
    EACH_CANDIDATE(k, 0) spread += z.with(k) * z.with(k) * weights[k];
    // Ends that leave a test undefined have no covariance left either.
    const float need = (fabsf(search.c) - search.error - limit - (float)LEAST_DEVIATION) * (1 + limit) - 1e-5f;
    const float shift = choose_shift(need, 2.0f / degree, warp_sum(spread), z.variance());
    // A root is off by the errors of the ends, and of at most the whole common factor, over the root of its floor.
    const float error = (balance + 1 / balance) / 2 * search.error + 3e-6f;
    const float slack = (float)((1 + 2 / SCORE_ROOM) / USABLE_FLOOR) * error * error;
    const float cut = ((need - shift * shift * z.variance()) / 2 - slack) / (float)(1.0001 + SCORE_ROOM);
    // A candidate whose score or cut is NaN is heavy.
    auto is_heavy = [&](int k) {
        if (k >= degree || k == y) return false;
        const float a = balance / 2 * search.with_x(k), b = copysignf(0.5f / balance, search.c) * search.with_y(k);
        return !(weights[k] > 0 && cut > 0 && score_of(a, b, shift * z.with(k), 1.0f, weights[k], 2) < cut);
    };
    int total = 0, count = 0;
    EACH_CANDIDATE(k, 0) total += is_heavy(k);
    total = warp_sum(total);
    if (2 * total >= degree) return -1;
    ROLLED for (int start = 0; total && start < degree + WARP; start += WARP) {
        const unsigned flags = __ballot_sync(ALL_LANES, is_heavy(start + lane));
        if (count && (start >= degree || count + __popc(flags) > WARP)) {
            __syncwarp();
            try_rows(search, listed, count);
            __syncwarp();
            count = 0;
        }
        if (flags >> lane & 1) listed[count + __popc(flags & ((1u << lane) - 1))] = start + lane;
        count += __popc(flags);
    }
    return total;
}

// Runs between the two launches of search_pairs, on the slots that the first has listed. Lists in `left` those
// that it leaves to the second.
extern "C" __global__ void __launch_bounds__(BLOCK, 2) search_heavy(
    const double* values, int64 columns, int64 form, float* entries, const int64* starts, int64 first_node,
    const int64* indptr, const int* candidates, const int* __restrict__ indices, const int64* __restrict__ mirror,
    const bool* __restrict__ pending, double* limits, bool* undefined, double tie, const int64* __restrict__ offsets,
    double* best_with, double error, const int64* __restrict__ open, const uint64* __restrict__ earlier_counters,
    int64* left, uint64* counters) {
    __shared__ int listed[BLOCK / WARP][WARP];
    const Blocks<float> blocks = {entries, starts, first_node, indptr, candidates};
    uint64 tests = thread_index() ? 0 : earlier_counters[TESTS];
    for (int64 turn = warp_index(); turn < (int64)earlier_counters[HANDED_BACK]; turn += warp_count()) {
        const int64 slot = open[turn], edge = min(slot, mirror[slot]);
        const int x = indices[mirror[slot]], y = indices[slot];
        if (warp_read(limits + edge) < 0) continue;
        PairSearch search = {
            {values, columns, form}, blocks.of(x), candidates + indptr[x], x, y, blocks.degree(x),
            blocks.row_of(x, y), slot, edge, limits, best_with, tie, offsets, undefined, (float)error, 0};
        search.read_ends();
        const int rows = blocks.has_room_for_floors(x) ? try_heavy(search, listed[threadIdx.x / WARP]) : -1;
        if (rows >= 0) tests += (uint64)rows * search.degree;
        else if (lane_index() == 0) left[atomicAdd(&counters[HANDED_BACK], (uint64)1)] = slot;
    }
    if (lane_index() == 0 && tests) atomicAdd(&counters[TESTS], tests);
}
