// What the bounds of level 2 and of the deeper levels share (docs/algorithm.md). Any balance, common factor and shift are
// valid, so float32 will do for choosing them.

#define EACH_CANDIDATE(k, first) ROLLED for (int k = (first) + lane_index(); k < degree; k += WARP)

// The weights of a ridge regression on a node's loadings, a row per factor. For the whole thread block.
template <typename T>
__device__ inline void find_duals(const T* weights, const T* loadings, T* duals, int degree, int n_factors, int level) {
    __shared__ double normal[COMMON_FACTORS][COMMON_FACTORS + 1];
    const int stride = block_stride(degree);
    const T share = fminf((float)(RIDGE_SETS * level) / degree, MOST_RIDGE_SHARE);
    __syncthreads();
    ROLLED for (int entry = threadIdx.x / WARP; entry < n_factors * n_factors; entry += BLOCK / WARP) {
        const int i = entry / n_factors, j = entry % n_factors;
        if (j > i) continue;
        T sum = 0;
        EACH_CANDIDATE(k, 0) sum += loadings[i * stride + k] * weights[k] * loadings[j * stride + k];
        sum = warp_sum(sum);
        if (lane_index() == 0) normal[i][j] = share * sum + (i == j);
    }
    // Its lower triangle becomes L D, for the factors of L D L'.
    ROLLED for (int pivot = 0; pivot < n_factors; ++pivot) {
        __syncthreads();
        ROLLED for (int entry = threadIdx.x; entry < n_factors * n_factors; entry += BLOCK) {
            const int i = entry / n_factors, j = entry % n_factors;
            if (pivot < j && j <= i) normal[i][j] -= normal[i][pivot] * normal[j][pivot] / normal[pivot][pivot];
        }
    }
    ROLLED for (int k = threadIdx.x; k < degree; k += BLOCK) {
        ROLLED for (int i = 0; i < n_factors; ++i) {
            T left = share * weights[k] * loadings[i * stride + k];
            ROLLED for (int j = 0; j < i; ++j) left -= (T)normal[i][j] * duals[j * stride + k];
            duals[i * stride + k] = left / (T)normal[i][i];
        }
        ROLLED for (int i = n_factors - 2; i >= 0; --i) {
            T later = 0;
            ROLLED for (int j = i + 1; j < n_factors; ++j) later += (T)normal[j][i] * duals[j * stride + k];
            duals[i * stride + k] -= later / (T)normal[i][i];
        }
    }
}

// An edge's common factor z, as a mix of up to MOST of its node's factors. For the whole warp.
template <typename T, int MOST> struct CommonFactor {
    const T *weights, *loadings, *duals;
    int degree, n_factors;
    float mix[MOST];

    // `with_x` and `with_y` give a candidate's correlations with the ends, whose own is c. The far end is candidate y, or -1.
    // Returns the scale between the ends at which the candidates explain equally much of each.
    template <typename X, typename Y> __device__ float fit(X with_x, Y with_y, float c, int y) {
        const int stride = block_stride(degree);
        float of_x = 1e-15f, of_y = 1e-15f, fitted = 0, leverage = 0;
        EACH_CANDIDATE(k, 0) {
            const float a = with_x(k), b = with_y(k), weight = weights[k];
            if (k != y) of_x += a * a * weight, of_y += b * b * weight;
        }
        const float balance = sqrtf(sqrtf(warp_sum(of_y) / warp_sum(of_x)));
#pragma unroll
        for (int i = 0; i < MOST; ++i) mix[i] = 0;
        EACH_CANDIDATE(k, 0) {
            const float g = k == y ? 0 : balance / 2 * (float)with_x(k) + copysignf(0.5f / balance, c) * (float)with_y(k);
#pragma unroll
            for (int i = 0; i < MOST; ++i)
                if (i < n_factors) mix[i] += (float)duals[i * stride + k] * g;
        }
#pragma unroll
        for (int i = 0; i < MOST; ++i) {
            mix[i] = warp_sum(mix[i]);
            const float loading = y >= 0 && i < n_factors ? loadings[i * stride + y] : 0;
            if (loading != 0) fitted += loading * mix[i], leverage += loading * (float)duals[i * stride + y];
        }
        // The duals count the far end as a candidate. Giving it the g that the others predict takes it out again.
        const float predicted = fitted / fmaxf(1 - leverage, LEAST_RESIDUAL);
#pragma unroll
        for (int i = 0; i < MOST; ++i)
            if (y >= 0 && i < n_factors) mix[i] += predicted * (float)duals[i * stride + y];
        return balance;
    }

    __device__ T with(int k) const {
        T sum = 0;
#pragma unroll
        for (int i = 0; i < MOST; ++i)
            if (i < n_factors) sum += mix[i] * loadings[i * block_stride(degree) + k];
        return sum;
    }

    __device__ T variance() const {
        T sum = 0;
#pragma unroll
        for (int i = 0; i < MOST; ++i) sum += (T)mix[i] * mix[i];
        return sum;
    }
};

// The multiple of z that leaves the fewest candidates heavy. `picked` is the share of the pool that is still to be picked,
// and `spread` the pool's sum of h^2 / floor.
__device__ inline float choose_shift(float need, float picked, float spread, float variance) {
    const float precision = (picked + (float)SCORE_SKEW * sqrtf(picked)) * spread / (variance * variance + 1e-30f);
    return fminf(sqrtf(fmaxf(need, 0) * (precision / (1 + precision * variance))), MAX_SHIFT);
}

// How far a candidate can move the ends' covariance towards zero, given its covariances with their halves and with t z.
template <typename T> __device__ inline T score_of(T with_x, T with_y, T with_z, T variance, T weight, int wanted) {
    const T together = with_x + with_y - with_z, apart = with_x - with_y;
    const float ceiling = wanted * (float)(variance * weight) - (wanted - 1);  // in floors
    return (together * together - apart * apart * (T)(1 / ((float)CEILING_ROOM * ceiling))) * weight;
}
