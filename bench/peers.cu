/// The peers that are not Python packages, and calls to twinkern from C++, for run.py to load. All use the
/// default stream and return a CUDA or cuBLAS status.
#include <cublas_v2.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_segmented_reduce.cuh>
#include <cub/version.cuh>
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

template <class T>
struct alignas(16) Body {
  T x, y, z, mass;
};

__device__ float inverse_root(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ double inverse_root(double x) { return rsqrt(x); }

/// The classic kernel: tiles of sources in shared memory, the hardware's rsqrt, and `lanes` threads for each
/// target. It writes the accelerations to `out`. If there is a `moved`, then `out` holds velocities, which it
/// kicks, and the targets drift to `moved`.
template <class T, int lanes>
__global__ void tiled_gravity(const Body<T>* sources, long count, const Body<T>* targets, long target_count,
                              T softening_squared, Body<T>* out, Body<T>* moved, T dt) {
  __shared__ Body<T> tile[tile_bodies];
  const long mine = (blockIdx.x * long{tile_bodies} + threadIdx.x) / lanes;
  const int lane = threadIdx.x % lanes;
  const Body<T> me = targets[min(mine, target_count - 1)];
  T x = 0, y = 0, z = 0;
  for (long first = 0; first < count; first += tile_bodies) {
    tile[threadIdx.x] = first + threadIdx.x < count ? sources[first + threadIdx.x] : Body<T>{};
    __syncthreads();
#pragma unroll 128
    for (int at = 0; at < tile_bodies; at += lanes) {
      const Body<T> other = tile[at + lane];
      const T dx = other.x - me.x, dy = other.y - me.y, dz = other.z - me.z;
      const T inverse = inverse_root(fma(dx, dx, fma(dy, dy, fma(dz, dz, softening_squared))));
      const T weight = other.mass * inverse * (inverse * inverse);
      x = fma(weight, dx, x), y = fma(weight, dy, y), z = fma(weight, dz, z);
    }
    __syncthreads();
  }
  for (int step = lanes / 2; step > 0; step /= 2) {
    x += __shfl_xor_sync(~0U, x, step), y += __shfl_xor_sync(~0U, y, step),
        z += __shfl_xor_sync(~0U, z, step);
  }
  if (mine >= target_count || lane != 0) return;
  if (moved != nullptr) {
    const Body<T> velocity = out[mine];
    x = fma(x, dt, velocity.x), y = fma(y, dt, velocity.y), z = fma(z, dt, velocity.z);
    moved[mine] = {fma(x, dt, me.x), fma(y, dt, me.y), fma(z, dt, me.z), me.mass};
  }
  out[mine] = {x, y, z, 0};
}

template <class T>
void launch_gravity(long lanes, const void* sources, long count, const void* targets, long target_count,
                    double softening, void* out, void* moved, double dt) {
  const auto kernel = lanes == 1   ? tiled_gravity<T, 1>
                      : lanes == 8 ? tiled_gravity<T, 8>
                                   : tiled_gravity<T, 32>;
  kernel<<<(target_count * lanes + tile_bodies - 1) / tile_bodies, tile_bodies>>>(
      static_cast<const Body<T>*>(sources), count, static_cast<const Body<T>*>(targets), target_count,
      static_cast<T>(softening * softening), static_cast<Body<T>*>(out), static_cast<Body<T>*>(moved),
      static_cast<T>(dt));
}

/// By the bytes of a number.
auto gravity_launcher(long bytes) { return bytes == 4 ? launch_gravity<float> : launch_gravity<double>; }

}  // namespace

extern "C" {

int cub_row_sums(const float* x, float* sums, long rows, long length, void* scratch, long scratch_bytes) {
  const auto starts = thrust::make_transform_iterator(thrust::counting_iterator<long>(0), RowStart{length});
  auto bytes = static_cast<std::size_t>(scratch_bytes);
  return cub::DeviceSegmentedReduce::Sum(scratch, bytes, x, sums, rows, starts, starts + 1);
}

// The overload for segments of one size came with CCCL 3.1, in CUDA 13.1.
#if CUB_VERSION >= 300100
int cub_fixed_size_row_sums(const float* x, float* sums, long rows, long length, void* scratch,
                            long scratch_bytes) {
  auto bytes = static_cast<std::size_t>(scratch_bytes);
  return cub::DeviceSegmentedReduce::Sum(scratch, bytes, x, sums, rows, static_cast<int>(length));
}
#endif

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

/// Bodies and accelerations are rows of four numbers, each of `bytes` bytes. `lanes` is 1, 8 or 32.
int classic_gravity(long bytes, long lanes, const void* sources, long count, const void* targets,
                    long target_count, double softening, void* accelerations) {
  gravity_launcher(bytes)(lanes, sources, count, targets, target_count, softening, accelerations, nullptr, 0);
  return cudaGetLastError();
}

/// A launch for each step. An even number of steps leaves the positions in `bodies`.
int classic_leapfrog(long bytes, long lanes, void* bodies, void* other, void* velocities, long count,
                     double softening, double dt, long steps) {
  for (long step = 0; step < steps; ++step, std::swap(bodies, other)) {
    gravity_launcher(bytes)(lanes, bodies, count, bodies, count, softening, velocities, other, dt);
  }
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
