/// A task takes a tile of the grid through several sweeps at once. It walks down the tile a row at a time,
/// each sweep one row behind the last, and keeps three rows of each in the cache. Tiles overlap by a node per
/// sweep, so they need nothing from each other.
#include "poisson/jacobi.hpp"

#include <algorithm>
#include <utility>

#include "core/parallel.hpp"

namespace twinkern::jobs::poisson {
namespace {

constexpr Index most_sweeps = 12;
constexpr Index tile_rows = 256;
constexpr Index tile_bytes = 2048;
/// Intermediate sweeps reach this far beyond the tile's sides: far enough, and a whole number of vectors.
constexpr Index margin = 16;

template <class T>
TWINKERN_SHARED void sweep_tile(const Sweeps<T>& sweeps, Index depth, Index top, Index left) {
  constexpr Index width = tile_bytes / sizeof(T);
  const Grid grid = sweeps.grid;
  const T vertical = sweeps.vertical;
  const T horizontal = sweeps.horizontal;
  const Index bottom = std::min(top + tile_rows, grid.rows);
  // One row is left at zero, and stands for the walls.
  alignas(64) thread_local T lines[3 * most_sweeps][width + 4 * margin];

  // Where row y is after so many sweeps, at the tile's left edge.
  const auto line = [&](Index sweep, Index y) TWINKERN_INLINED -> T* {
    return lines[y == 0 || y == grid.rows - 1 ? 0 : 3 * sweep + y % 3] + 2 * margin;
  };
  for (Index front = std::max<Index>(top - depth + 1, 1); front < bottom + depth - 1; ++front) {
    for (Index sweep = 1; sweep <= depth; ++sweep) {
      const Index y = front - sweep + 1;
      const Index reach = depth - sweep;
      if (y < std::max<Index>(top - reach, 1) || y >= std::min(bottom + reach, grid.rows - 1)) continue;
      const Index offset = y * grid.pitch + left;
      const auto input = [&](Index dy) TWINKERN_INLINED -> const T* {
        return sweep == 1 ? sweeps.from + offset + dy * grid.pitch : line(sweep - 1, y + dy);
      };
      const T* above = input(-1);
      const T* here = input(0);
      const T* below = input(1);
      const T* source = sweeps.source + offset;
      T* next = sweep == depth ? sweeps.to + offset : line(sweep, y);
      // The walls are swept too, and put back afterwards.
      const Index begin = reach > 0 && left > 0 ? -margin : 0;
      const Index end = std::min(width + (reach > 0 ? margin : 0), grid.pitch - left);
      TWINKERN_SIMD
      for (Index x = begin; x < end; ++x)
        next[x] = swept(vertical, horizontal, above[x], below[x], here[x - 1], here[x + 1], source[x]);
      if (left == 0) next[0] = 0;
      for (Index x = grid.columns - 1 - left; x < end; ++x) next[x] = 0;
    }
  }
}

}  // namespace

template <class T>
Index sweep_on_cpu(Executor& executor, const Sweeps<T>& sweeps, Index wanted) {
  constexpr Index width = tile_bytes / sizeof(T);
  const Index depth = std::min(wanted, most_sweeps);
  const Index across = ceil_div(sweeps.grid.columns, width);
  parallel_for(executor, across * ceil_div(sweeps.grid.rows, tile_rows), 1, [&](Index tile, Index /*end*/) {
    cpu::with_instruction_set(executor.instruction_set(), [&]() TWINKERN_INLINED {
      sweep_tile(sweeps, depth, tile / across * tile_rows, tile % across * width);
    });
  });
  return depth;
}

template Index sweep_on_cpu(Executor&, const Sweeps<float>&, Index);
template Index sweep_on_cpu(Executor&, const Sweeps<double>&, Index);

}  // namespace twinkern::jobs::poisson
