/// The CPU peers that are not Python packages, for run.py to load.
#include <cmath>
#include <utility>

#ifdef __x86_64__
#define FOR_THIS_CPU __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define FOR_THIS_CPU
#endif

namespace {

/// The acceleration of one target. `sources`, `target` and `out` have a row for each coordinate, and the
/// sources a fourth for the masses.
template <class T>
[[gnu::always_inline]] inline void accelerate(const T* sources, long count, const T* target, T* out,
                                              long stride, T softening_squared) {
  T x = 0, y = 0, z = 0;
#pragma omp simd reduction(+ : x, y, z)
  for (long at = 0; at < count; ++at) {
    const T dx = sources[at] - target[0];
    const T dy = sources[count + at] - target[stride];
    const T dz = sources[2 * count + at] - target[2 * stride];
    const T inverse = 1 / std::sqrt(dx * dx + dy * dy + dz * dz + softening_squared);
    const T weight = sources[3 * count + at] * inverse * inverse * inverse;
    x += weight * dx, y += weight * dy, z += weight * dz;
  }
  out[0] = x, out[stride] = y, out[2 * stride] = z;
}

FOR_THIS_CPU void accelerate_one(long bytes, const void* sources, long count, const void* targets,
                                 long target_count, double softening, void* out, long target) {
  if (bytes == 4) {
    accelerate(static_cast<const float*>(sources), count, static_cast<const float*>(targets) + target,
               static_cast<float*>(out) + target, target_count, static_cast<float>(softening * softening));
  } else {
    accelerate(static_cast<const double*>(sources), count, static_cast<const double*>(targets) + target,
               static_cast<double*>(out) + target, target_count, softening * softening);
  }
}

}  // namespace

/// The plain double loop, which the compiler vectorises. Numbers have `bytes` bytes.
extern "C" int vectorised_gravity(long bytes, long threads, const void* sources, long count,
                                  const void* targets, long target_count, double softening, void* out) {
#pragma omp parallel for num_threads(threads) if (count * target_count > 20000)
  for (long target = 0; target < target_count; ++target) {
    accelerate_one(bytes, sources, count, targets, target_count, softening, out, target);
  }
  return 0;
}

/// A sweep at a time, which the compiler vectorises. An even number of sweeps leaves the result in `u`.
extern "C" FOR_THIS_CPU int vectorised_jacobi(float* u, float* other, const float* source, long side,
                                              long sweeps) {
  for (long sweep = 0; sweep < sweeps; ++sweep, std::swap(u, other)) {
    for (long row = side; row < side * (side - 1); row += side) {
#pragma GCC ivdep
      for (long at = row + 1; at < row + side - 1; ++at)
        other[at] = (u[at - 1] + u[at + 1] + u[at - side] + u[at + side] + source[at]) / 4;
    }
  }
  return 0;
}
