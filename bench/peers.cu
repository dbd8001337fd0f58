/// The peers that are not Python packages, and calls to twinkern from C++, for run.py to load. All use the
/// default stream and return a CUDA or cuBLAS status.
#include <cublas_v2.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_segmented_reduce.cuh>
#include <utility>

#include "twinkern/gemv.hpp"

namespace {

struct RowStart {
  long length;
  __host__ __device__ long operator()(long row) const { return row * length; }
};

/// One sweep, four nodes to a thread: this runs at the speed of the memory. `side` is a multiple of 4.
__global__ void sweep_once(const float* __restrict__ u, const float* __restrict__ source,
                           float* __restrict__ next, long side) {
  const long x = 4 * (blockIdx.x * long{blockDim.x} + threadIdx.x);
  const long y = 1 + blockIdx.y * long{blockDim.y} + threadIdx.y;
  if (x >= side || y >= side - 1) return;
  const long at = y * side + x;
  const auto quad = [](const float* first) { return *reinterpret_cast<const float4*>(first); };
  const float4 here = quad(u + at);
  const float4 above = quad(u + at - side);
  const float4 below = quad(u + at + side);
  const float4 f = quad(source + at);
  *reinterpret_cast<float4*>(next + at) = {
      x == 0 ? 0 : (u[at - 1] + here.y + above.x + below.x + f.x) / 4,
      (here.x + here.z + above.y + below.y + f.y) / 4, (here.y + here.w + above.z + below.z + f.z) / 4,
      x + 4 == side ? 0 : (here.z + u[at + 4] + above.w + below.w + f.w) / 4};
}

/// The same in a cube.
__global__ void sweep_cube_once(const float* __restrict__ u, const float* __restrict__ source,
                                float* __restrict__ next, long side) {
  const long x = 4 * (blockIdx.x * long{blockDim.x} + threadIdx.x);
  const long y = 1 + blockIdx.y * long{blockDim.y} + threadIdx.y;
  const long z = 1 + blockIdx.z * long{blockDim.z} + threadIdx.z;
  if (x >= side || y >= side - 1 || z >= side - 1) return;
  const long at = (z * side + y) * side + x;
  const auto quad = [](const float* first) { return *reinterpret_cast<const float4*>(first); };
  const float4 here = quad(u + at);
  float4 sum = quad(source + at);
  for (const long step : {-side, side, -side * side, side * side}) {
    const float4 other = quad(u + at + step);
    sum = {sum.x + other.x, sum.y + other.y, sum.z + other.z, sum.w + other.w};
  }
  constexpr float sixth = 1.0F / 6;
  *reinterpret_cast<float4*>(next + at) = {
      x == 0 ? 0 : (u[at - 1] + here.y + sum.x) * sixth, (here.x + here.z + sum.y) * sixth,
      (here.y + here.w + sum.z) * sixth, x + 4 == side ? 0 : (here.z + u[at + 4] + sum.w) * sixth};
}

constexpr int tile_bodies = 256;

/// The classic kernel: a body per thread, tiles in shared memory, the hardware's rsqrt. `count` is a multiple
/// of 256.
__global__ void tiled_gravity(const float4* bodies, float3* accelerations, long count,
                              float softening_squared) {
  __shared__ float4 tile[tile_bodies];
  const long mine = blockIdx.x * long{tile_bodies} + threadIdx.x;
  const float4 me = bodies[mine];
  float3 sum = {0, 0, 0};
  for (long first = 0; first < count; first += tile_bodies) {
    tile[threadIdx.x] = bodies[first + threadIdx.x];
    __syncthreads();
#pragma unroll 128
    for (const float4& other : tile) {
      const float3 d = {other.x - me.x, other.y - me.y, other.z - me.z};
      float inverse = fmaf(d.x, d.x, fmaf(d.y, d.y, fmaf(d.z, d.z, softening_squared)));
      asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(inverse));
      const float weight = other.w * inverse * (inverse * inverse);
      sum = {fmaf(weight, d.x, sum.x), fmaf(weight, d.y, sum.y), fmaf(weight, d.z, sum.z)};
    }
    __syncthreads();
  }
  accelerations[mine] = sum;
}

}  // namespace

extern "C" {

int cub_row_sums(const float* x, float* sums, long rows, long length, void* scratch, long scratch_bytes) {
  const auto starts = thrust::make_transform_iterator(thrust::counting_iterator<long>(0), RowStart{length});
  auto bytes = static_cast<std::size_t>(scratch_bytes);
  return cub::DeviceSegmentedReduce::Sum(scratch, bytes, x, sums, rows, starts, starts + 1);
}

/// An even number of sweeps leaves the result in `u`.
int plain_jacobi_2d(float* u, float* other, const float* source, long side, long sweeps) {
  for (long sweep = 0; sweep < sweeps; ++sweep, std::swap(u, other)) {
    sweep_once<<<dim3((side + 255) / 256, (side + 3) / 4), dim3(64, 4)>>>(u, source, other, side);
  }
  return cudaGetLastError();
}

int plain_jacobi_3d(float* u, float* other, const float* source, long side, long sweeps) {
  for (long sweep = 0; sweep < sweeps; ++sweep, std::swap(u, other)) {
    sweep_cube_once<<<dim3((side + 255) / 256, (side + 3) / 4, (side + 1) / 2), dim3(64, 4, 2)>>>(
        u, source, other, side);
  }
  return cudaGetLastError();
}

int classic_gravity(const float4* bodies, float3* accelerations, long count, double softening) {
  tiled_gravity<<<count / tile_bodies, tile_bodies>>>(bodies, accelerations, count,
                                                      static_cast<float>(softening * softening));
  return cudaGetLastError();
}

int cublas_gemv(const float* a, const float* x, float* y, long rows, long columns, long row_major,
                long repeats) {
  static cublasHandle_t handle = nullptr;
  int status = handle == nullptr ? cublasCreate(&handle) : 0;
  const float one = 1;
  const float zero = 0;
  const int m = static_cast<int>(row_major != 0 ? columns : rows);
  const int n = static_cast<int>(row_major != 0 ? rows : columns);
  for (long call = 0; call < repeats && status == 0; ++call) {
    status =
        cublasSgemv(handle, row_major != 0 ? CUBLAS_OP_T : CUBLAS_OP_N, m, n, &one, a, m, x, 1, &zero, y, 1);
  }
  return status;
}

int twinkern_gemv(const float* a, const float* x, float* y, long rows, long columns, long row_major,
                  long repeats) {
  using twinkern::Memory;
  const twinkern::Shape strides = row_major != 0 ? twinkern::Shape{columns, 1} : twinkern::Shape{1, rows};
  const twinkern::ConstArrayView matrix(a, {rows, columns}, strides, Memory::gpu);
  const twinkern::ConstArrayView vector(x, {columns}, Memory::gpu);
  const twinkern::Output out(twinkern::ArrayView(y, {rows}, Memory::gpu));
  for (long call = 0; call < repeats; ++call) twinkern::gemv(matrix, vector, out);
  return 0;
}
}
