// Both sweeps in one pass with nothing saved. Each element has one owner, so there are no atomics.

constexpr int Q = 19;

__device__ int wrap(int i, int n) { return i < 0 ? n - 1 : i >= n ? 0 : i; }

extern "C" __global__ void __launch_bounds__(128)
step_adjoint(const float* __restrict__ f, float* __restrict__ df, float* __restrict__ g, float* __restrict__ dg,
             const bool* __restrict__ solid, float omega, int nz, int ny, int nx) {
    constexpr int CX[Q] = {0, 1, -1, 0, 0, 0, 0, 1, -1, 1, -1, 1, -1, 1, -1, 0, 0, 0, 0};
    constexpr int CY[Q] = {0, 0, 0, 1, -1, 0, 0, 1, -1, -1, 1, 0, 0, 0, 0, 1, -1, 1, -1};
    constexpr int CZ[Q] = {0, 0, 0, 0, 0, 1, -1, 0, 0, 0, 0, 1, -1, -1, 1, 1, -1, -1, 1};
    constexpr int OPPOSITE[Q] = {0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15, 18, 17};

    const int x = blockIdx.x * blockDim.x + threadIdx.x;
    const int y = blockIdx.y * blockDim.y + threadIdx.y;
    const int z = blockIdx.z;
    if (x >= nx || y >= ny) return;
    const int cells = nz * ny * nx, here = (z * ny + y) * nx + x;

    float cell[Q], seed[Q], rho = 0, ux = 0, uy = 0, uz = 0;
#pragma unroll
    for (int q = 0; q < Q; q++) {
        cell[q] = f[q * cells + here];
        rho += cell[q];
        ux += CX[q] * cell[q];
        uy += CY[q] * cell[q];
        uz += CZ[q] * cell[q];
    }
    ux /= rho, uy /= rho, uz /= rho;
    const float rest = 1 - 1.5f * (ux * ux + uy * uy + uz * uz);
    const bool wall = solid[here];

    // The adjoints of the density, of `rest` and of the momentum, each over omega.
    float drho = 0, drest = 0, dmx = 0, dmy = 0, dmz = 0;
#pragma unroll
    for (int q = 0; q < Q; q++) {
        const float weight = q == 0 ? 1.0f / 3 : q < 7 ? 1.0f / 18 : 1.0f / 36;
        const int there = q * cells + (wrap(z + CZ[q], nz) * ny + wrap(y + CY[q], ny)) * nx + wrap(x + CX[q], nx);
        const float cu = CX[q] * ux + CY[q] * uy + CZ[q] * uz;
        const float shape = rest + cu * (3 + 4.5f * cu);
        g[there] = wall ? cell[OPPOSITE[q]] : cell[q] + omega * (weight * rho * shape - cell[q]);
        seed[q] = dg[there];
        dg[there] = 0;
        const float weighted = weight * seed[q], dcu = weighted * (3 + 9 * cu);
        drho += weighted * shape;
        drest += weighted;
        dmx += CX[q] * dcu;
        dmy += CY[q] * dcu;
        dmz += CZ[q] * dcu;
    }
    dmx -= 3 * drest * ux, dmy -= 3 * drest * uy, dmz -= 3 * drest * uz;
    drho -= dmx * ux + dmy * uy + dmz * uz;
#pragma unroll
    for (int q = 0; q < Q; q++) {
        const float through_moments = drho + CX[q] * dmx + CY[q] * dmy + CZ[q] * dmz;
        df[q * cells + here] += wall ? seed[OPPOSITE[q]] : seed[q] + omega * (through_moments - seed[q]);
    }
}
