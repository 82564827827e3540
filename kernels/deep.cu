// Levels 3 and up: a branch-and-bound search over sets of a node's neighbours (docs/algorithm.md).
// A warp searches one edge from one end, with its lanes across the candidates.
//
// The cost of an edge is unknown until it is searched. So a warp that outlasts the queue, or its budget, hands the
// rest of its tree back as smaller tasks for the next launch. That balances the load and bounds every launch.

// A frame's rows, where z is the bound's common factor. A candidate's VARIANCE is NaN once it has left the pool.
enum { WITH_X, WITH_Y, WITH_Z, VARIANCE, SCORE, FACTOR, ROWS };
// A task: follow the branches of rank RANKS[0 .. DEPTH), then take every STRIDE-th from rank RANKS[DEPTH] on.
enum { SLOT, DEPTH, STRIDE, RANKS };

// Covariance of the edge's ends, given the members picked so far.
struct Ends {
    double xx, xy, yy;
};

struct Frame {
    Ends ends;
    double next_key;  // of the best candidate not yet branched on
    double shared;    // what the candidates' scores have in common
    double zz;        // the variance of z
    int first;        // no candidate before this one is in the pool
    int left;         // candidates in the pool
    int rank;         // of the next branch
    int wanted_rank;  // of the next branch that belongs to this task
    int pick;
};
static_assert(sizeof(Frame) <= FRAME_DOUBLES * sizeof(double), "the launcher reserves FRAME_DOUBLES per frame");

// One more member, and what conditioning on it does.
struct Step {
    Ends ends;
    double inverse, slope_x, slope_y;
    bool defined;
};

struct EdgeSearch {
    const double* __restrict__ block;
    int degree, width, level;
    double* rows;
    double* limits;
    bool* undefined;
    int64 slot, edge;
    const int64* __restrict__ offsets;
    double* best_with;  // null when the first hit is enough
    double tie;
    int work;
    unsigned tests;

    __device__ const double* correlations_of(int j) const { return block + (int64)j * block_stride(degree); }
    __device__ const double* weights() const { return correlations_of(degree + 1); }
    __device__ double* row(int depth, int kind) const { return rows + (depth * ROWS + kind) * width; }
    __device__ Frame* frames() const { return (Frame*)row(level, 0); }

    __device__ double conditioned(int depth, const double* __restrict__ of_j, int j, int k) const {
        double covariance = of_j[k];
        const double* factor = row(0, FACTOR);
        ROLLED for (int member = 0; member < depth; ++member, factor += ROWS * width) covariance -= factor[j] * factor[k];
        return covariance;
    }

    __device__ Step step(int depth, const Ends& ends, int j) const {
        const double a = row(depth, WITH_X)[j], b = row(depth, WITH_Y)[j], variance = row(depth, VARIANCE)[j];
        Step next;
        next.inverse = 1 / variance;
        next.slope_x = a * next.inverse;
        next.slope_y = b * next.inverse;
        next.ends = {ends.xx - a * next.slope_x, ends.xy - a * next.slope_y, ends.yy - b * next.slope_y};
        next.defined = variance > MIN_VARIANCE && next.ends.xx > MIN_VARIANCE && next.ends.yy > MIN_VARIANCE;
        if (!next.defined) undefined[edge] = true;
        return next;
    }

    // The low bits hold the index, so that keys differ and ties go to the first candidate. They round upwards.
    __device__ static double key_of(double score, int k) {
        return __longlong_as_double((__double_as_longlong(score + 1e-200) | INDEX_MASK) + INDEX_MASK + 1 - k);
    }

    // Gives the first frame its z. Returns the ends' balance.
    __device__ float find_common(Frame& frame, int row_of_y) {
        const double *loadings = correlations_of(degree + level), *with_x = row(0, WITH_X), *with_y = row(0, WITH_Y);
        CommonFactor<double, COMMON_FACTORS> z = {
            weights(), loadings, correlations_of(degree + level + most_factors(level)), degree,
            min((int)weights()[degree], COMMON_FACTORS)};
        const float balance = z.fit([=](int k) { return with_x[k]; }, [=](int k) { return with_y[k]; }, frame.ends.xy, row_of_y);
        EACH_CANDIDATE(k, 0) row(0, WITH_Z)[k] = z.with(k);
        frame.zz = z.variance();
        work += z.n_factors * (degree / WARP + 1);
        return balance;
    }

    // Bounds how far each candidate can move the ends' covariance towards zero. Returns what they share through z.
    __device__ double score(int depth, const Frame& frame, float balance, float need) {
        const double *u = row(depth, WITH_Z), *variances = row(depth, VARIANCE);
        const double* raised = correlations_of(degree + 1 + (weights()[0] > 0 ? depth : 0));
        float spread = 0;
        EACH_CANDIDATE(k, frame.first)
            if (variances[k] == variances[k]) spread += u[k] * raised[k] * u[k];
        const double shift = choose_shift(need, (float)(level - depth) / frame.left, warp_sum(spread), fabs(frame.zz));
        const double of_x = balance / 2.0, of_y = copysign(0.5 / balance, frame.ends.xy);
        EACH_CANDIDATE(k, frame.first) {
            const double a = of_x * row(depth, WITH_X)[k], b = of_y * row(depth, WITH_Y)[k];
            const double most = score_of(a, b, shift * u[k], variances[k], raised[k], level - depth);
            row(depth, SCORE)[k] = variances[k] == variances[k] ? key_of(fmax(most, 0.0), k) : -1;
        }
        work += 4 * (degree / WARP + 1);
        __syncwarp();
        return shift * shift * fabs(frame.zz);
    }

    __device__ double best_key_below(int depth, int first, double ceiling) const {
        double best = -1;
        EACH_CANDIDATE(k, first) {
            const double key = row(depth, SCORE)[k];
            if (key < ceiling && key > best) best = key;
        }
        return warp_max(best);
    }

    // Whether a branch's key and the best after it, which start with the frame's next, can meet the need.
    __device__ bool can_meet(int depth, const Frame& frame, double key, double need) const {
        double next = frame.next_key;
        need -= key;
        ROLLED for (int wanted = level - depth - 1; need > next; --wanted) {
            if (wanted * next < need) return false;
            need -= next, next = best_key_below(depth, frame.first, next);
        }
        return true;
    }

    __device__ void record(int j, int k, double r) const {
        double* notes = best_with + offsets[slot];
        atomic_lower(limits + edge, r + tie);
        ROLLED for (int depth = 0; depth < level - 2; ++depth) atomic_lower(notes + frames()[depth].pick, r);
        atomic_lower(notes + j, r);
        atomic_lower(notes + k, r);
    }

    // Picks the last two members in every way that the bound leaves open.
    __device__ void test_pairs(const Frame& frame, double need) {
        const int depth = level - 2, lane = lane_index();
        const double *with_x = row(depth, WITH_X), *with_y = row(depth, WITH_Y), *variances = row(depth, VARIANCE);
        const double* scores = row(depth, SCORE);
        // One of the two must cover half the need. If most can, the plain triangle of all pairs is less work.
        bool triangle = true;
        if (need > 0) {
            int heavy = 0;
            ROLLED for (int start = frame.first; start < degree; start += WARP)
                heavy += __popc(__ballot_sync(ALL_LANES, start + lane < degree && scores[start + lane] >= need / 2));
            if (heavy == 0) return;
            triangle = 2 * heavy > frame.left;
        }
        int left = frame.left;
        ROLLED for (int start = frame.first; start < degree; start += WARP) {
            const int mine = start + lane;
            const bool take = mine < degree && (triangle ? variances[mine] == variances[mine] : scores[mine] >= need / 2);
            const double tau = warp_read(limits + edge);
            if (tau < 0) return;
            for (unsigned chosen = __ballot_sync(ALL_LANES, take); chosen && left > 1; chosen &= chosen - 1) {
                const int j = start + __ffs(chosen) - 1, first = triangle ? j + 1 : frame.first;
                tests += --left;
                work += (degree - first) / WARP + 1;
                const Step next = step(depth, frame.ends, j);
                if (!next.defined) continue;
                const double* of_j = correlations_of(j);
                bool found = false;
                EACH_CANDIDATE(k, first) {
                    const double shared = conditioned(depth, of_j, j, k);
                    const double a = with_x[k] - next.slope_x * shared, b = with_y[k] - next.slope_y * shared;
                    const double v = variances[k] - shared * shared * next.inverse;
                    // The covariance after the last member, times v, which spares the division.
                    const double xx = next.ends.xx * v - a * a, yy = next.ends.yy * v - b * b;
                    const double xy = next.ends.xy * v - a * b;
                    const bool close = xy * xy <= tau * tau * xx * yy;
                    if (k == j || !(close || xx <= MIN_VARIANCE || yy <= MIN_VARIANCE)) continue;
                    if (v <= MIN_VARIANCE || fmin(xx, yy) <= MIN_VARIANCE * v) undefined[edge] = true;
                    else if (close && best_with) record(j, k, fabs(xy) / sqrt(xx * yy));
                    else found |= close;
                }
                if (__any_sync(ALL_LANES, found)) {
                    if (lane == 0) *(volatile double*)(limits + edge) = -1;
                    return;
                }
            }
        }
    }

    // Fills the next frame's rows with the pool conditioned on candidate j, and returns the variance that z loses.
    __device__ double descend(int depth, int first, int j, const Step& next) const {
        const double* of_j = correlations_of(j);
        const double root = sqrt(next.inverse), slope_z = row(depth, WITH_Z)[j] * next.inverse;
        EACH_CANDIDATE(k, first) {
            const double shared = conditioned(depth, of_j, j, k);
            row(depth, FACTOR)[k] = shared * root;
            row(depth + 1, WITH_X)[k] = row(depth, WITH_X)[k] - next.slope_x * shared;
            row(depth + 1, WITH_Y)[k] = row(depth, WITH_Y)[k] - next.slope_y * shared;
            row(depth + 1, WITH_Z)[k] = row(depth, WITH_Z)[k] - slope_z * shared;
            row(depth + 1, VARIANCE)[k] = row(depth, VARIANCE)[k] - shared * shared * next.inverse;
        }
        return slope_z * row(depth, WITH_Z)[j];
    }

    // Writes the untaken branches of frames base to top as SPLIT tasks each.
    __device__ void hand_back(int base, int base_step, int top, int64* tasks, uint64* counters) const {
        const int count = (top - base + 1) * SPLIT;
        const int64 place = warp_reserve(&counters[HANDED_BACK], count);
        ROLLED for (int i = lane_index(); i < count; i += WARP) {
            const int depth = base + i / SPLIT, old_stride = depth == base ? base_step : 1;
            int64* task = tasks + (place + i) * (RANKS + level);
            task[SLOT] = slot;
            task[DEPTH] = depth;
            task[STRIDE] = min(old_stride * SPLIT, degree);
            ROLLED for (int at = 0; at < level; ++at) task[RANKS + at] = at < depth ? frames()[at].rank - 1 : 0;
            task[RANKS + depth] = frames()[depth].wanted_rank + i % SPLIT * old_stride;
        }
    }
};

// Runs the handed-back `tasks`, and then the pending slots from `first_slot` on, until each warp has spent its budget.
// Floors say nothing of a far end that is no candidate. With `probes`, only such ends are searched, each against itself,
// which finds the sets that leave it no variance.
extern "C" __global__ void __launch_bounds__(BLOCK, SEARCH_BLOCKS) search_sets(
    const double* values, int64 columns, int64 form, double* entries, const int64* starts, int64 first_node,
    const int64* indptr, const int* candidates, const int* __restrict__ indices, const int64* __restrict__ mirror,
    const bool* __restrict__ pending, double* limits, bool* undefined, double tie, const int64* __restrict__ offsets,
    double* best_with, int64 level, int64 width, const int64* __restrict__ tasks,
    int64 n_tasks, int64 first_slot, int64 queue_length, int64* handed_back, uint64* counters, double* scratch,
    int64 probes) {
    const Table table = {values, columns, form};
    const Blocks<double> blocks = {entries, starts, first_node, indptr, candidates};
    const int lane = lane_index();
    EdgeSearch search;
    search.limits = limits, search.undefined = undefined, search.offsets = offsets, search.best_with = best_with;
    search.width = width, search.level = level, search.tie = tie;
    search.rows = scratch + warp_index() * level * (ROWS * width + FRAME_DOUBLES);
    search.work = 0, search.tests = 0;

    for (bool leaving = false; !leaving && search.work < WORK_PER_LAUNCH;) {
        const int64 claimed = warp_reserve(&counters[CLAIMED], 1);
        if (claimed >= queue_length) break;
        // A slot is the task of all its branches. A number takes fewer registers than a pointer.
        const int task = claimed < n_tasks ? claimed : -1;
        auto field = [=](int index, int64 of_slot) { return task < 0 ? of_slot : tasks[task * (RANKS + level) + index]; };
        const int64 slot = field(SLOT, first_slot + claimed - n_tasks), edge = min(slot, mirror[slot]);
        const int base = field(DEPTH, 0);
        if (!pending[slot] || warp_read(limits + edge) < 0) continue;

        const int64 x = indices[mirror[slot]], y = indices[slot];
        const int degree = blocks.degree(x), row_of_y = blocks.row_of(x, y);
        search.block = blocks.of(x), search.degree = degree;
        search.slot = slot, search.edge = edge;
        const bool bounded = search.weights()[0] > 0;
        if (probes && (row_of_y >= 0 || !bounded)) continue;
        const double *of_x = search.correlations_of(degree), *of_y = search.correlations_of(max(row_of_y, 0));
        EACH_CANDIDATE(k, 0) {
            const double with_y = row_of_y >= 0 ? of_y[k] : table.entry(y, blocks.node(x, k));
            search.row(0, WITH_X)[k] = probes ? with_y : of_x[k];
            search.row(0, WITH_Y)[k] = with_y;
            search.row(0, WITH_Z)[k] = 0;
            search.row(0, VARIANCE)[k] = k == row_of_y ? NOT_A_NUMBER : 1;
        }
        const double c = probes ? 1 : row_of_y >= 0 ? of_x[row_of_y] : table.warp_entry(x, y);
        Frame frame = {{1, c, 1}, 0, 0, 0, 0, degree - (row_of_y >= 0), 0, (int)field(RANKS, 0), 0};
        const float balance = bounded ? search.find_common(frame, row_of_y) : 1;
        int depth = 0, checkpoint = search.work + WORK_PER_TASK;

        for (bool entering = true;;) {
            __syncwarp();
            const double limit = warp_read(limits + edge);
            if (limit < 0) break;
            const int wanted = level - depth;
            const Ends& ends = frame.ends;
            double need = (fabs(ends.xy) - limit * sqrt(ends.xx * ends.yy) - BOUND_SLACK) * (1 + limit);
            search.work += degree / WARP + 1;
            if (!bounded) need = -UNBOUNDED;
            // A task finds its branch by rank, so scores that order branches must not depend on a limit that falls.
            if (entering && (need > 0 || wanted > 2))
                frame.shared = search.score(depth, frame, balance, best_with ? fabs(ends.xy) : need);
            else if (entering) frame.shared = 0;
            need -= frame.shared;
            if (wanted == 2) {
                search.test_pairs(frame, need);
            } else {
                const double key = entering ? search.best_key_below(depth, frame.first, UNBOUNDED) : frame.next_key;
                frame.next_key = search.best_key_below(depth, frame.first, key);
                entering = false;
                if (frame.left >= wanted && key > 0 && search.can_meet(depth, frame, key, need)) {
                    const int j = INDEX_MASK - (__double_as_longlong(key) & INDEX_MASK);
                    const bool mine = frame.rank == frame.wanted_rank;
                    Step next = {};
                    if (mine) next = search.step(depth, ends, j);
                    __syncwarp();
                    if (lane == 0) search.row(depth, VARIANCE)[j] = NOT_A_NUMBER;
                    __syncwarp();
                    frame.pick = j, --frame.left, ++frame.rank;
                    if (mine) frame.wanted_rank += depth == base ? (int)field(STRIDE, 1) : 1;
                    if (!next.defined) continue;
                    const double* variances = search.row(depth, VARIANCE);
                    while (frame.first < degree && variances[frame.first] != variances[frame.first]) ++frame.first;
                    if (lane == 0) search.frames()[depth] = frame;
                    frame.zz -= search.descend(depth, frame.first, j, next);
                    ++depth, entering = true;
                    frame.ends = next.ends, frame.rank = 0;
                    frame.wanted_rank = depth <= base ? field(RANKS + depth, 0) : 0;
                    continue;
                }
            }
            if (--depth < base) break;
            __syncwarp();
            frame = search.frames()[depth], entering = false;
            if (search.work < checkpoint) continue;
            checkpoint = search.work + WORK_PER_TASK;
            leaving = search.work >= WORK_PER_LAUNCH || (int64)warp_read(&counters[CLAIMED]) >= queue_length;
            if (leaving) {
                search.hand_back(base, (int)field(STRIDE, 1), depth, handed_back, counters);
                break;
            }
        }
        __syncwarp();
    }
    if (lane == 0) atomicAdd(&counters[TESTS], (uint64)search.tests);
}
