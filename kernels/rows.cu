// Standardising, in one launch where array operations would take twenty.

// A warp per row, as Device.centre_rows describes.
extern "C" __global__ void __launch_bounds__(BLOCK, 2) centre_rows(
    double* rows, int64 height, int64 width, int64 n, double* spreads) {
    for (int64 index = warp_index(); index < height; index += warp_count()) {
        double* row = rows + index * width;
        double high = -UNBOUNDED, low = UNBOUNDED, sum = 0, squares = 0;
        for (int64 s = lane_index(); s < n; s += WARP) high = fmax(high, row[s]), low = fmin(low, row[s]);
        high = warp_max(high), low = -warp_max(-low);
        const double middle = high == low ? high : high / 2 + low / 2, half_range = fmax(high - middle, middle - low);
        for (int64 s = lane_index(); s < n; s += WARP) sum += row[s] = (row[s] - middle) / (half_range + (half_range == 0));
        const double mean = warp_sum(sum) / n;
        for (int64 s = lane_index(); s < n; s += WARP) squares += (row[s] - mean) * (row[s] - mean);
        const double length = sqrt(warp_sum(squares));
        for (int64 s = lane_index(); s < n; s += WARP) row[s] = length > 0 ? (row[s] - mean) / length : 0;
        if (lane_index() == 0) spreads[index] = half_range * (length / sqrt((double)n));
    }
}
