// The forward steps save the Laplacian. The reverse steps gather from the neighbours, so there are no atomics.

__device__ bool inside(int i, int n) { return 0 < i && i < n - 1; }

extern "C" __global__ void __launch_bounds__(256)
forward(const float* __restrict__ u, float* __restrict__ v, const float* __restrict__ kappa,
        float* __restrict__ laplacian, int ny, int nx) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, i = y * nx + x;
    if (inside(x, nx) && inside(y, ny)) {
        const float curvature = u[i - 1] + u[i + 1] + u[i - nx] + u[i + nx] - 4 * u[i];
        laplacian[i] = curvature;
        v[i] = u[i] + kappa[i] * curvature;
    } else if (x < nx && y < ny) {
        v[i] = 0;
    }
}

// Only the last step's `du` holds a seed. In the others it would be zero, so it is overwritten and never cleared.
extern "C" __global__ void __launch_bounds__(256)
reverse(float* __restrict__ du, const float* __restrict__ dv, const float* __restrict__ kappa,
        float* __restrict__ dkappa, const float* __restrict__ laplacian, int ny, int nx, int seeded) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, i = y * nx + x;
    if (x >= nx || y >= ny) return;
    float sum = seeded ? du[i] : 0;
    if (inside(y, ny)) {
        if (inside(x, nx)) {
            sum += dv[i] * (1 - 4 * kappa[i]);
            dkappa[i] += dv[i] * laplacian[i];
        }
        if (x > 1) sum += kappa[i - 1] * dv[i - 1];
        if (x < nx - 2) sum += kappa[i + 1] * dv[i + 1];
    }
    if (inside(x, nx)) {
        if (y > 1) sum += kappa[i - nx] * dv[i - nx];
        if (y < ny - 2) sum += kappa[i + nx] * dv[i + nx];
    }
    du[i] = sum;
}

extern "C" __global__ void clear(float* v, int ny, int nx) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < nx && y < ny) v[y * nx + x] = 0;
}
