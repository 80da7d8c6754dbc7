// The pairs (i, j) and (j, i) share their geometry, so thread i gathers what both give to body i: no atomics.

constexpr int TILE = 128;
constexpr float SOFTENING = 0.01f;

extern "C" __global__ void __launch_bounds__(TILE)
gravity_adjoint(const float4* __restrict__ bodies, float4* __restrict__ dbodies, float3* __restrict__ acceleration,
                const float3* __restrict__ dacceleration, int n) {
    __shared__ float4 tile[TILE], seeds[TILE];
    const int t = threadIdx.x, i = blockIdx.x * TILE + t;
    const float4 me = bodies[i];
    const float3 seed = dacceleration[i];
    float3 a = {};
    float4 d = dbodies[i];
    for (int start = 0; start < n; start += TILE) {
        const float3 staged = dacceleration[start + t];
        tile[t] = bodies[start + t];
        seeds[t] = make_float4(staged.x, staged.y, staged.z, 0);
        __syncthreads();
#pragma unroll 8
        for (int j = 0; j < TILE; j++) {
            const float4 other = tile[j], theirs = seeds[j];
            const float rx = other.x - me.x, ry = other.y - me.y, rz = other.z - me.z;
            const float s = 1 / sqrtf(rx * rx + ry * ry + rz * rz + SOFTENING), s2 = s * s, s3 = s2 * s;
            const float pull = other.w * s3;
            a.x += pull * rx, a.y += pull * ry, a.z += pull * rz;

            const float wx = me.w * theirs.x - other.w * seed.x;
            const float wy = me.w * theirs.y - other.w * seed.y;
            const float wz = me.w * theirs.z - other.w * seed.z;
            const float along = 3 * s2 * (wx * rx + wy * ry + wz * rz);
            d.x += s3 * (wx - along * rx), d.y += s3 * (wy - along * ry), d.z += s3 * (wz - along * rz);
            d.w -= s3 * (theirs.x * rx + theirs.y * ry + theirs.z * rz);
        }
        __syncthreads();
    }
    acceleration[i] = a;
    dbodies[i] = d;
}

// Every block reads every seed, so they are zeroed afterwards.
extern "C" __global__ void clear(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] = 0; }
