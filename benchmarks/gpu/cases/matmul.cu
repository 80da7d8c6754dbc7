// Three products with the primal's tiling: c = a b, da += dc b', db += a' dc. No atomics.

constexpr int TILE = 16;

__device__ float element(const float* __restrict__ matrix, int y, int x, int rows, int columns) {
    return y < rows && x < columns ? matrix[y * columns + x] : 0;
}

// This thread's element of a product whose factors may be stored transposed. Such a factor is still read along its
// rows, and turned in a tile that is padded against bank conflicts.
template <bool TURN_A, bool TURN_B>
__device__ float dot(const float* __restrict__ a, const float* __restrict__ b, int rows, int inner, int columns) {
    __shared__ float left[TILE][TILE + TURN_A], right[TILE][TILE + TURN_B];
    const int tx = threadIdx.x, ty = threadIdx.y, x0 = blockIdx.x * TILE, y0 = blockIdx.y * TILE;
    float total = 0;
    for (int start = 0; start < inner; start += TILE) {
        if (TURN_A) left[tx][ty] = element(a, start + ty, y0 + tx, inner, rows);
        else left[ty][tx] = element(a, y0 + ty, start + tx, rows, inner);
        if (TURN_B) right[tx][ty] = element(b, x0 + ty, start + tx, columns, inner);
        else right[ty][tx] = element(b, start + ty, x0 + tx, inner, columns);
        __syncthreads();
#pragma unroll
        for (int k = 0; k < TILE; k++) total += left[ty][k] * right[k][tx];
        __syncthreads();
    }
    return total;
}

// Where this thread's element is, or -1 past the edge.
__device__ int place(int rows, int columns) {
    const int x = blockIdx.x * TILE + threadIdx.x, y = blockIdx.y * TILE + threadIdx.y;
    return y < rows && x < columns ? y * columns + x : -1;
}

extern "C" __global__ void __launch_bounds__(TILE * TILE)
add_times_transposed(const float* a, const float* b, float* c, int rows, int inner, int columns) {
    const float total = dot<false, true>(a, b, rows, inner, columns);
    if (const int i = place(rows, columns); i >= 0) c[i] += total;
}

extern "C" __global__ void __launch_bounds__(TILE * TILE)
add_transposed_times(const float* a, const float* b, float* c, int rows, int inner, int columns) {
    const float total = dot<true, false>(a, b, rows, inner, columns);
    if (const int i = place(rows, columns); i >= 0) c[i] += total;
}

extern "C" __global__ void __launch_bounds__(TILE * TILE)
product_and_clear(const float* a, const float* b, float* c, float* dc, int rows, int inner, int columns) {
    const float total = dot<false, false>(a, b, rows, inner, columns);
    if (const int i = place(rows, columns); i >= 0) c[i] = total, dc[i] = 0;
}
