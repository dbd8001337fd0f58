/// The sweeps of a 2D level. Strips do the inside of a large level, where all points have the same equation.
/// Tiles do the frame round it, and the whole of a small level.
#include "poisson/gpu/plane_strips.cuh"
#include "poisson/gpu/plane_tiles.cuh"

namespace twinkern::jobs::poisson {
namespace {

// Anything from 200,000 to 2,000,000 was as fast (H200).
constexpr Index least_points_for_strips = 500'000;

template <class T, int Depth, PlanePass pass>
int sweep_plane(Executor& executor, const Sweeps<T>& wanted, const Ascent& ascent = {}) {
  Sweeps<T> sweeps = wanted;
  sweeps.count = min(sweeps.count, Depth);
  const auto height = static_cast<int>(sweeps.level.lattice.n[0]);
  const auto width = static_cast<int>(sweeps.level.lattice.n[2]);
  // In an ascent the coarse points must be inner ones too.
  constexpr int margin = Depth + (pass == PlanePass::ascending ? 3 : 1) * rim;
  const Rectangle inside{margin, height - margin, margin, (width - margin) / 4 * 4};
  if (min(inside.height(), inside.width()) < strip_columns ||
      sweeps.level.lattice.points() < least_points_for_strips) {
    launch_tiles(executor, sweeps, ascent, {{0, height, 0, width}});
    return sweeps.count;
  }
  launch_strips<T, Depth, pass>(executor, sweeps, ascent, inside);
  launch_tiles(executor, sweeps, ascent,
               {{0, inside.top, 0, width},
                {inside.bottom, height, 0, width},
                {inside.top, inside.bottom, 0, inside.left},
                {inside.top, inside.bottom, inside.right, width}});
  return sweeps.count;
}

}  // namespace

/// As many sweeps as the registers hold.
template <class T>
int sweep_plane_on_gpu(Executor& executor, const Sweeps<T>& sweeps) {
  if constexpr (sizeof(T) == 4) {
    if (sweeps.unweighted(most_sweeps))
      return sweep_plane<T, most_sweeps, PlanePass::unweighted>(executor, sweeps);
  }
  return sweep_plane<T, 32 / sizeof(T), PlanePass::weighted>(executor, sweeps);
}

template int sweep_plane_on_gpu(Executor&, const Sweeps<float>&);
template int sweep_plane_on_gpu(Executor&, const Sweeps<double>&);

void ascend_plane_on_gpu(Executor& executor, const Sweeps<float>& sweeps, const Ascent& ascent) {
  sweep_plane<float, smoothing_sweeps, PlanePass::ascending>(executor, sweeps, ascent);
}

}  // namespace twinkern::jobs::poisson
