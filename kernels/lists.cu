// What is kept per slot: the Neighbours of neighbours.py, from edges in any order, and a search's limits.

// A thread per end of an edge. With no `indptr` it counts the degrees in `filled`; with it, it fills unsorted lists.
extern "C" __global__ void __launch_bounds__(BLOCK) scatter_ends(
    const int* __restrict__ ends, int64 n_ends, int* filled, const int64* __restrict__ indptr, int* unsorted) {
    const int64 end = thread_index();
    if (end >= n_ends) return;
    const int place = atomicAdd(&filled[ends[end]], 1);
    if (indptr) unsorted[indptr[ends[end]] + place] = ends[end ^ 1];
}

// The last place from `low` to before `high` whose entry is at most `value`.
template <typename T> __device__ inline int64 last_within(const T* __restrict__ sorted, int64 low, int64 high, T value) {
    while (high - low > 1) {
        const int64 middle = (low + high) / 2;
        if (sorted[middle] <= value) low = middle;
        else high = middle;
    }
    return low;
}

// A thread per slot. Counting the lower neighbours costs less than level 2 will spend on the slot.
extern "C" __global__ void __launch_bounds__(BLOCK) sort_lists(
    const int64* __restrict__ indptr, int64 n_nodes, const int* __restrict__ unsorted, int* indices) {
    const int64 slot = thread_index();
    if (slot >= indptr[n_nodes]) return;
    const int x = last_within(indptr, 0, n_nodes, slot), y = unsorted[slot];
    int rank = 0;
    for (int64 other = indptr[x]; other < indptr[x + 1]; ++other) rank += unsorted[other] < y;
    indices[indptr[x] + rank] = y;
}

extern "C" __global__ void __launch_bounds__(BLOCK) find_mirrors(
    const int64* __restrict__ indptr, int64 n_nodes, const int* __restrict__ indices, int64* mirror) {
    const int64 slot = thread_index();
    if (slot >= indptr[n_nodes]) return;
    const int x = last_within(indptr, 0, n_nodes, slot), y = indices[slot];
    mirror[slot] = last_within(indices, indptr[y], indptr[y + 1], x);
}

// A search's limits cross the bus as flags, since all open edges start from the same one. A thread per slot.
extern "C" __global__ void __launch_bounds__(BLOCK) limits_from_flags(
    const bool* __restrict__ is_open, int64 n_slots, double limit, double* limits) {
    if (thread_index() < n_slots) limits[thread_index()] = is_open[thread_index()] ? limit : -1;
}

extern "C" __global__ void __launch_bounds__(BLOCK) flags_from_limits(
    const double* __restrict__ limits, int64 n_slots, bool* is_open) {
    if (thread_index() < n_slots) is_open[thread_index()] = limits[thread_index()] >= 0;
}
