// Enough of CUDA to run the kernels on the host. Each thread of a block is a fibre that runs until it meets a barrier.
// Blocks run one after another, and alternate the order of their threads so that a missing barrier shows.
#include <math.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(...)
using std::max;
using std::min;
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
inline double host_sinpi(double x) { return std::sin(x * M_PI); }
#define sinpi host_sinpi

static struct { unsigned x; } threadIdx, blockIdx, gridDim;

namespace host {
struct Barrier {
    unsigned arrived, generation;
};
static Barrier block_barrier, warp_barriers[EMULATED_BLOCK / EMULATED_WARP];
static unsigned long long mailbox[EMULATED_BLOCK];
static ucontext_t scheduler, fibres[EMULATED_BLOCK];
static char stacks[EMULATED_BLOCK][1 << 16];
static bool finished[EMULATED_BLOCK], progressed;
static std::function<void()> body;

static void wait(Barrier& barrier, unsigned size) {
    const unsigned generation = barrier.generation;
    progressed = true;
    if (++barrier.arrived == size) barrier = {0, generation + 1};
    while (barrier.generation == generation) swapcontext(&fibres[threadIdx.x], &scheduler);
}

static void run_fibre() {
    body();
    finished[threadIdx.x] = progressed = true;
}

static bool run_block(bool backwards) {
    for (unsigned t = 0; t < EMULATED_BLOCK; ++t) {
        getcontext(&fibres[t]);
        fibres[t].uc_stack = {stacks[t], 0, sizeof stacks[t]};
        fibres[t].uc_link = &scheduler;
        makecontext(&fibres[t], run_fibre, 0);
        finished[t] = false;
    }
    do {
        progressed = false;
        for (unsigned t = 0; t < EMULATED_BLOCK; ++t) {
            threadIdx.x = backwards ? EMULATED_BLOCK - 1 - t : t;
            if (!finished[threadIdx.x]) swapcontext(&scheduler, &fibres[threadIdx.x]);
        }
    } while (progressed);
    return std::all_of(finished, finished + EMULATED_BLOCK, [](bool done) { return done; });
}

// False if some threads wait at a barrier that others never reach.
template <typename... Parameters, size_t... I>
static bool launch(void (*kernel)(Parameters...), unsigned blocks, void** arguments, std::index_sequence<I...>) {
    static bool backwards;
    body = [=] { kernel(*static_cast<Parameters*>(arguments[I])...); };
    gridDim.x = blocks;
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
        if (!run_block(backwards = !backwards)) return false;
    return true;
}
}  // namespace host

static void __syncthreads() { host::wait(host::block_barrier, EMULATED_BLOCK); }
static void __syncwarp() { host::wait(host::warp_barriers[threadIdx.x / EMULATED_WARP], EMULATED_WARP); }

static int __syncthreads_and(int predicate) {
    host::mailbox[threadIdx.x] = predicate;
    __syncthreads();
    const bool all = std::all_of(host::mailbox, host::mailbox + EMULATED_BLOCK, [](auto vote) { return vote != 0; });
    __syncthreads();
    return all;
}

template <typename T> static T __shfl_sync(unsigned, T value, int lane) {
    memcpy(&host::mailbox[threadIdx.x], &value, sizeof value);
    __syncwarp();
    memcpy(&value, &host::mailbox[threadIdx.x / EMULATED_WARP * EMULATED_WARP + lane], sizeof value);
    __syncwarp();
    return value;
}

template <typename T> static T __shfl_xor_sync(unsigned mask, T value, int flip) {
    return __shfl_sync(mask, value, threadIdx.x % EMULATED_WARP ^ flip);
}

static unsigned __ballot_sync(unsigned, bool predicate) {
    host::mailbox[threadIdx.x] = predicate;
    __syncwarp();
    unsigned votes = 0;
    for (int lane = 0; lane < EMULATED_WARP; ++lane)
        votes |= host::mailbox[threadIdx.x / EMULATED_WARP * EMULATED_WARP + lane] << lane;
    __syncwarp();
    return votes;
}

static bool __any_sync(unsigned mask, bool predicate) { return __ballot_sync(mask, predicate); }
static int __popc(unsigned word) { return __builtin_popcount(word); }
static int __ffs(unsigned word) { return __builtin_ffs(word); }
static double __longlong_as_double(long long word) { return __builtin_bit_cast(double, word); }
static long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
template <typename T> static T atomicAdd(T* address, T value) { return std::exchange(*address, *address + value); }
template <typename T> static T atomicMin(T* address, T value) { return std::exchange(*address, min(*address, value)); }
