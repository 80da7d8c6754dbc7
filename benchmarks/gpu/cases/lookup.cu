// The result is a sum, so each nuclide is searched once and nothing is saved. The table's adjoint is a true scatter.

constexpr int CHANNELS = 5;

__device__ int search(const float* __restrict__ points, int count, float e) {
    int low = 0, high = count - 1;
    while (high - low > 1) {
        const int middle = (low + high) >> 1;
        if (points[middle] > e) high = middle;
        else low = middle;
    }
    return low;
}

extern "C" __global__ void __launch_bounds__(128)
lookup_adjoint(const float* __restrict__ energy, float* __restrict__ denergy, const int* __restrict__ material,
               const int* __restrict__ counts, const int* __restrict__ nuclides, const float* __restrict__ density,
               const float* __restrict__ grid, const float* __restrict__ table, float* __restrict__ dtable,
               float* __restrict__ macro, float* __restrict__ dmacro, int lookups, int most, int points) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= lookups) return;
    const float e = energy[i];
    const int m = material[i], count = counts[m];

    float total[CHANNELS] = {}, seed[CHANNELS], de = 0;
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) {
        seed[c] = dmacro[i * CHANNELS + c];
        dmacro[i * CHANNELS + c] = 0;
    }
    for (int j = 0; j < count; j++) {
        const int first = nuclides[m * most + j] * points;
        const int k = first + search(grid + first, points, e);
        const float weight = density[m * most + j], width = grid[k + 1] - grid[k], t = (e - grid[k]) / width;
        const float* row = table + k * CHANNELS;
        float* drow = dtable + k * CHANNELS;
        float dt = 0;
#pragma unroll
        for (int c = 0; c < CHANNELS; c++) {
            const float low = row[c], rise = row[CHANNELS + c] - low, weighted = weight * seed[c];
            total[c] += weight * (low + t * rise);
            dt += weighted * rise;
            atomicAdd(drow + c, weighted - t * weighted);
            atomicAdd(drow + CHANNELS + c, t * weighted);
        }
        de += dt / width;
    }
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) macro[i * CHANNELS + c] = total[c];
    denergy[i] += de;
}
