/// A task takes a tile of the grid through several sweeps at once. It walks along z, each sweep one plane
/// behind the last, and the sweeps take turns at two rings of planes in the cache. Tiles overlap by a point
/// per sweep, so they need nothing from each other. Lines are swept with the usual weights in x, and the few
/// other points then again.
#include "poisson/operator/constant/sweeps.hpp"

#include <algorithm>
#include <cstring>

#include "exec/parallel.hpp"

namespace twinkern::jobs::poisson {
namespace {

/// Lines are swept in whole vectors of so many points.
constexpr Index vector = 16;
static_assert(most_sweeps <= vector);

struct Range {
  Index first, last;
};

template <class T, int Rank>
class Tile {
 public:
  static constexpr int deepest = Rank == 2 ? most_sweeps : 4;
  static constexpr Index extents[3] = {Rank == 2 ? 256 : 128, Rank == 2 ? 1 : 32, 2048 / sizeof(T)};
  /// Planes that one sweep does before the next takes over. Three ran 1.07 times as fast as one (EPYC).
  static constexpr int batch = Rank == 2 ? 3 : 1;
  static constexpr int ring = batch + deepest + 1;

  Tile(const Sweeps<T>& sweeps, int depth, const std::array<Range, 3>& ranges)
      : sweeps_(sweeps),
        level_(sweeps.level),
        depth_(depth),
        ranges_(ranges),
        rows_(reach(1, depth)),
        // An odd number of vectors, so that lines do not share their sets in the cache.
        line_length_(round_up(ranges[2].last - ranges[2].first, 2 * vector) + 3 * vector),
        plane_size_((rows_.last - rows_.first) * line_length_) {
    thread_local std::vector<T> storage;
    storage.resize(max<Index>(storage.size(), 3 * ring * plane_size_ + 2 * vector));
    planes_ = storage.data() + vector + (-reinterpret_cast<std::uintptr_t>(storage.data()) % 64) / sizeof(T);
    const Range columns = reach(2, depth - 1);
    for (Index x = columns.first; x < columns.last; ++x) {
      const int slot = slot_at(2, x);
      // Most slots of the rims are like the middle one.
      const auto& [low, high] = level_.tables->weights[2][slot];
      const auto& [inner_low, inner_high] = level_.tables->weights[2][rim];
      if (slot != rim && (low != inner_low || high != inner_high || !same_diagonals(slot)))
        unusual_[unusual_count_++] = {x, slot};
    }
  }

  TWINKERN_SHARED void run() const {
    const Range loaded = reach(0, depth_);
    for (Index front = loaded.first; front < ranges_[0].last + depth_; front += batch) {
      for (Index z = front; z < front + batch; ++z) {
        if (z < loaded.last) load(sweeps_.from, z, values(0, z));
        if (within(reach(0, depth_ - 1), z - 1)) load(sweeps_.source, z - 1, sources(z - 1));
      }
      for (int sweep = 1; sweep <= depth_; ++sweep) {
        const Range planes = reach(0, depth_ - sweep);
        const Range rows = reach(1, depth_ - sweep);
        for (Index z = max(front - sweep, planes.first); z < min(front - sweep + batch, planes.last); ++z) {
          for (Index y = rows.first; y < rows.last; ++y) sweep_line(sweep, z, y);
        }
      }
    }
  }

 private:
  struct Column {
    Index x;
    int slot;
  };

  TWINKERN_SHARED int slot_at(int axis, Index i) const {
    return slot_of(wrapped(i, level_.lattice.n[axis]), level_.lattice.n[axis]);
  }

  bool same_diagonals(int slot) const {
    return std::ranges::all_of(level_.tables->inverses, [&](const auto& plane) {
      return std::ranges::all_of(plane, [&](const auto& line) { return line[slot] == line[rim]; });
    });
  }

  static TWINKERN_SHARED bool within(const Range& range, Index i) {
    return i >= range.first && i < range.last;
  }

  /// The tile and so many points round it, as far as there are any.
  TWINKERN_SHARED Range reach(int axis, Index margin) const {
    const Range wide{ranges_[axis].first - margin, ranges_[axis].last + margin};
    if (level_.periodic[axis]) return wide;
    return {max<Index>(wide.first, 0), min(wide.last, level_.lattice.n[axis])};
  }

  TWINKERN_SHARED T* plane_of(int array, Index z) const {
    return planes_ + (array * ring + static_cast<unsigned>(z + vector) % ring) * plane_size_;
  }
  TWINKERN_SHARED T* values(int sweep, Index z) const { return plane_of(sweep & 1, z); }
  TWINKERN_SHARED T* sources(Index z) const { return plane_of(2, z); }
  /// Where the tile's first column is in a plane.
  TWINKERN_SHARED Index start_of(Index y) const { return (y - rows_.first) * line_length_ + vector; }

  TWINKERN_SHARED void load(const T* array, Index z, T* plane) const {
    const Lattice& lattice = level_.lattice;
    const Range columns = reach(2, depth_);
    for (Index y = rows_.first; y < rows_.last; ++y) {
      const T* line = array + lattice.offset(wrapped(z, lattice.n[0]), wrapped(y, lattice.n[1]), 0);
      for (Index x = columns.first; x < columns.last;) {
        const Index from = wrapped(x, lattice.n[2]);
        const Index count = min(columns.last - x, lattice.n[2] - from);
        std::memcpy(plane + start_of(y) + (x - ranges_[2].first), line + from, count * sizeof(T));
        x += count;
      }
    }
  }

  TWINKERN_SHARED void sweep_line(int sweep, Index z, Index y) const {
    const Lattice& lattice = level_.lattice;
    const SweepTables<T>& tables = *level_.tables;
    const int z_slot = slot_at(0, z);
    const int y_slot = Rank == 2 ? 0 : slot_at(1, y);
    const Weights<T> in_z = tables.weights[0][z_slot];
    const Weights<T> in_y = tables.weights[1][y_slot];
    const T weight = sweeps_.weights[sweep - 1];
    // Beyond a wall nothing was loaded, and the line itself stands in.
    const T* here = values(sweep - 1, z) + start_of(y);
    const T* below = in_z.low == 0 ? here : values(sweep - 1, z - 1) + start_of(y);
    const T* above = in_z.high == 0 ? here : values(sweep - 1, z + 1) + start_of(y);
    const T* south = in_y.low == 0 ? here : here - line_length_;
    const T* north = in_y.high == 0 ? here : here + line_length_;
    const T* source = sources(z) + start_of(y);
    const Index left = ranges_[2].first;
    T* next = sweep == depth_ ? sweeps_.to + lattice.offset(z, y, left) : values(sweep, z) + start_of(y);
    const auto target = [&](const Star<T>& star, Index x, T before, T after) TWINKERN_INLINED {
      return star.template target<Rank>(below[x], above[x], south[x], north[x], before, after, source[x]);
    };

    const Range columns = reach(2, depth_ - sweep);
    const Index whole = round_up(columns.last - left, vector);
    const Index end = sweep == depth_ ? min(whole, lattice.pitch - left) : whole;
    const Index begin = columns.first < left ? -vector : 0;
    const Star<T> inner = tables.template star<Rank>(z_slot, y_slot, rim);
    if (weight == 1) {  // NOLINT(bugprone-branch-clone): it cannot see into loops with a SIMD pragma.
      TWINKERN_SIMD
      for (Index x = begin; x < end; ++x) next[x] = target(inner, x, here[x - 1], here[x + 1]);
    } else {
      TWINKERN_SIMD
      for (Index x = begin; x < end; ++x)
        next[x] = blend(weight, target(inner, x, here[x - 1], here[x + 1]), here[x]);
    }
    for (int i = 0; i < unusual_count_; ++i) {
      if (!within(columns, unusual_[i].x)) continue;
      const Star<T> star = tables.template star<Rank>(z_slot, y_slot, unusual_[i].slot);
      const Index x = unusual_[i].x - left;
      const T before = star.cross.x.low == 0 ? 0 : here[x - 1];
      next[x] = blend(weight, target(star, x, before, star.cross.x.high == 0 ? 0 : here[x + 1]), here[x]);
    }
  }

  const Sweeps<T>& sweeps_;
  const UniformLevel<T>& level_;
  int depth_;
  std::array<Range, 3> ranges_;
  Range rows_;
  Index line_length_, plane_size_;
  T* planes_;
  Column unusual_[2 * (rim + most_sweeps)];
  int unusual_count_ = 0;
};

}  // namespace

template <class T>
int sweep_on_cpu(Executor& executor, const Sweeps<T>& sweeps) {
  const Lattice& lattice = sweeps.level.lattice;
  return with_rank(sweeps.level.rank, [&](auto rank) {
    using Part = Tile<T, rank>;
    const int depth = min(sweeps.count, Part::deepest);
    Index counts[3];
    for (int axis = 0; axis < 3; ++axis) counts[axis] = ceil_div(lattice.n[axis], Part::extents[axis]);
    // Shorter tiles, where that is needed to keep the threads busy.
    const Index wanted = ceil_div(executor.threads(), counts[1] * counts[2]);
    counts[0] = max(counts[0], min(wanted, ceil_div(lattice.n[0], Index{4} * depth)));
    const Index tiles = counts[0] * counts[1] * counts[2];
    parallel_for(executor, tiles, ceil_div(8192 * tiles, lattice.points()), [&](Index begin, Index end) {
      for (Index number = begin; number < end; ++number) {
        const Index place[3] = {number / counts[2] / counts[1], number / counts[2] % counts[1],
                                number % counts[2]};
        std::array<Range, 3> ranges{};
        for (int axis = 0; axis < 3; ++axis) {
          const Index extent = round_up(ceil_div(lattice.n[axis], counts[axis]), axis == 2 ? vector : 1);
          ranges[axis] = {place[axis] * extent, min((place[axis] + 1) * extent, lattice.n[axis])};
        }
        if (std::ranges::any_of(ranges, [](const Range& range) { return range.first >= range.last; }))
          continue;
        const Part tile(sweeps, depth, ranges);
        cpu::with_instruction_set(executor.instruction_set(), [&]() TWINKERN_INLINED { tile.run(); });
      }
    });
    return depth;
  });
}

template int sweep_on_cpu(Executor&, const Sweeps<float>&);
template int sweep_on_cpu(Executor&, const Sweeps<double>&);

}  // namespace twinkern::jobs::poisson
