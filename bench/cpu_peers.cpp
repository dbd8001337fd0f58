/// The CPU peers that are not Python packages, for run.py to load.
#include <utility>

/// A sweep at a time, which the compiler vectorises. An even number of sweeps leaves the result in `u`.
#ifdef __x86_64__
#define FOR_THIS_CPU __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define FOR_THIS_CPU
#endif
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
