/// How the points of a level are stored, and who their neighbours are.
///
/// The axes are z, y and x, and a 2D grid has one row in y. Every axis wraps round: a wall is a weight of
/// zero between its two ends. So periodic axes need no code of their own, and nothing reads out of bounds.
#pragma once

#include "base/views.hpp"

namespace twinkern::jobs::poisson {

/// Only this many points at each end of an axis can differ from those in the middle. Tables over an axis have
/// a slot for each of them and one for the middle.
constexpr int rim = 4;
constexpr int slots = 2 * rim + 1;

template <class I>
TWINKERN_SHARED int slot_of(I i, I n) {
  return i < rim ? static_cast<int>(i) : n - i <= rim ? slots - static_cast<int>(n - i) : rim;
}

template <class I>
TWINKERN_SHARED I before(I i, I n) {
  return i == 0 ? n - 1 : i - 1;
}

template <class I>
TWINKERN_SHARED I after(I i, I n) {
  return i + 1 == n ? 0 : i + 1;
}

template <class I>
TWINKERN_SHARED I wrapped(I i, I n) {
  if (i >= 0 && i < n) return i;
  const I rest = i % n;
  return rest < 0 ? rest + n : rest;
}

/// The stride of a loop over a grid's axes: a 2D grid uses axes 0 and 2.
TWINKERN_SHARED constexpr int axis_step(int rank) { return rank == 2 ? 2 : 1; }

struct Site {
  Index i[3];
  Index at;
  Index low[3], high[3];  ///< From `at` to the neighbours.
  int slot[3];
  int inner_axes;  ///< A bit for each axis on which the site is `inner`.

  /// Known to be away from the ends when the code was compiled, so that tables and tests fold away.
  TWINKERN_SHARED bool inner(int axis) const { return (inner_axes >> axis & 1) != 0; }

  /// The inner site so many points further along an axis.
  TWINKERN_SHARED Site inwards(int axis, Index by, Index stride) const {
    Site site = *this;
    site.i[axis] += by;
    site.at += by * stride;
    site.low[axis] = -stride;
    site.high[axis] = stride;
    site.slot[axis] = rim;
    site.inner_axes |= 1 << axis;
    return site;
  }

  TWINKERN_SHARED Index step(int axis, int by) const { return by == 0 ? 0 : by < 0 ? low[axis] : high[axis]; }
};

struct Lattice {
  Index n[3];
  Index pitch;  ///< The padding after each row holds nothing.
  /// Whether the ends of a row may be visited like its middle, which the CPU vectorises. That needs
  /// coefficients for every point, no link from a row's end to its start, and zeros in the padding.
  bool has_plain_rows = false;

  static Lattice of(Index z, Index y, Index x) { return {{z, y, x}, round_up(x, x < 64 ? 4 : 8)}; }

  TWINKERN_SHARED Box box() const { return {n[0], n[1], n[2]}; }
  TWINKERN_SHARED Box strides() const { return {n[1] * pitch, pitch, 1}; }
  TWINKERN_SHARED Index points() const { return n[0] * n[1] * n[2]; }
  TWINKERN_SHARED Index size() const { return n[0] * n[1] * pitch; }
  TWINKERN_SHARED Index stride(int axis) const { return axis == 0 ? n[1] * pitch : axis == 1 ? pitch : 1; }
  TWINKERN_SHARED Index offset(Index z, Index y, Index x) const { return (z * n[1] + y) * pitch + x; }

  TWINKERN_SHARED Site site(Index z, Index y, Index x) const {
    Site site{{z, y, x}, offset(z, y, x), {}, {}, {}, 0};
    TWINKERN_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const Index i = site.i[axis];
      const Index across = (n[axis] - 1) * stride(axis);
      site.low[axis] = i == 0 ? across : -stride(axis);
      site.high[axis] = i + 1 == n[axis] ? -across : stride(axis);
      site.slot[axis] = slot_of(i, n[axis]);
    }
    return site;
  }
};

/// Halving an axis keeps every other point, counted from `shift`, and puts a dropped point after each kept
/// one but perhaps the last. A periodic axis counts from 1: where its length is odd one interval stays
/// unmerged, and the shift makes that a different one on each level.
struct Halving {
  Index fine, coarse;
  int shift;

  static Halving of(Index n, bool periodic) { return {n, (n + 1) / 2, periodic ? 1 : 0}; }

  /// The fine index of coarse point `j`.
  TWINKERN_SHARED Index kept(Index j) const { return 2 * j + shift == fine ? 0 : 2 * j + shift; }
  TWINKERN_SHARED bool drops_after(Index j) const { return 2 * j + 1 < fine; }
  /// Twice the coarse point at or before fine point `i`, plus one if `i` is dropped.
  TWINKERN_SHARED int place(int i) const { return i < shift ? static_cast<int>(fine) - 1 : i - shift; }
};

/// Calls `f` with the number of dimensions as a constant.
template <class F>
auto with_rank(int rank, F&& f) {
  return rank == 2 ? f(std::integral_constant<int, 2>{}) : f(std::integral_constant<int, 3>{});
}

}  // namespace twinkern::jobs::poisson
