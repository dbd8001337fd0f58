/// Direct summation that visits each pair once.
///
/// The bodies form a ring of tiles of 256. A task takes one tile, eight bodies in each of 32 lanes, past a
/// few of the tiles that follow it. Those visit in groups of 32, which turn through the lanes: at turn k,
/// lane l meets visitor l + k with each of its bodies in sequence. The sums of a visitor over one tile, and
/// of the tile's own bodies over one task, are in the bodies' precision. They then join totals that are wide
/// integers, which come out the same in any order, on any number of threads, blocks or ranks.
#pragma once

#include "nbody/summation.hpp"

namespace twinkern::jobs::nbody {

constexpr int ring_lanes = 32;
constexpr int bodies_per_lane = 8;
constexpr int ring_tile = ring_lanes * bodies_per_lane;

/// A fixed-point number as limbs 40 bits apart, which leaves each room for 2^24 terms without a carry.
template <class T>
struct Wide {
  static constexpr int limbs = sizeof(T) == 4 ? 3 : 4;
  static constexpr int limb_bits = 40;
  /// Below the pull of the greatest mass from the greatest distance. That leaves 55 bits or more above it.
  static constexpr int fraction_bits = sizeof(T) == 4 ? 64 : 96;

  /// Of the components x, y and z, and then the potential.
  static TWINKERN_SHARED double per_quantum(int component) {
    return power_of_two(fraction_bits + (component < 3 ? 2 : 1) * Units::length_bits);
  }

  static TWINKERN_SHARED bool holds(double value, int component) {
    return abs(value) < power_of_two(limbs * limb_bits - 1) / per_quantum(component);
  }

  /// Takes the nearest multiple of a limb's unit out of `value`. Limbs are taken from the top down.
  static TWINKERN_SHARED std::uint64_t take(double& value, int component, int limb) {
    const double rounder = 1.5 * power_of_two(52 + limb * limb_bits) / per_quantum(component);
    const double rounded = value + rounder;
    value -= rounded - rounder;
#ifdef __CUDA_ARCH__
    // The rounder's low word is zero, but the compiler would subtract it and carry.
    return bit_cast<std::uint64_t>(
        __hiloint2double(__double2hiint(rounded) - __double2hiint(rounder), __double2loint(rounded)));
#else
    return bit_cast<std::uint64_t>(rounded) - bit_cast<std::uint64_t>(rounder);
#endif
  }

  /// From limbs that lie `stride` apart.
  static TWINKERN_SHARED double quanta(const std::uint64_t* first, Index stride) {
    double sum = 0;
    TWINKERN_UNROLL
    for (int limb = limbs - 1; limb >= 0; --limb)
      sum = fma(sum, power_of_two(limb_bits),
                static_cast<double>(static_cast<std::int64_t>(first[limb * stride])));
    return sum;
  }

  static TWINKERN_SHARED double total(double quanta, int component, bool exact) {
    return quanta / per_quantum(component) * cube_factor<T>(exact);
  }

  /// Every body feels the heaviest, but that one may feel too little to resolve.
  static TWINKERN_SHARED bool is_too_faint(T mass, double most_quanta) {
    return mass >= 1 && most_quanta < power_of_two(fraction_bits - 30);
  }
};

struct RingTask {
  Index tile;
  Index first, last;  ///< The visiting tiles, before wrapping. The tile itself, if it is its own visitor.
};

template <class T>
struct Ring {
  static constexpr Index single_visits = 20;

  Summation<T> sum;
  Index tiles;
  int span;  ///< Visiting tiles in a task.
  int components;
  int part, parts;  ///< The tasks are dealt to the parts in turn.
  /// By tile, component, limb and body. One more word follows, which is not zero if they cannot hold the
  /// sums.
  std::uint64_t* limbs;

  TWINKERN_SHARED Index limb_at(Index tile, int component, int limb) const {
    return ((tile * components + component) * Wide<T>::limbs + limb) * ring_tile;
  }
  TWINKERN_SHARED std::uint64_t* unfit() const { return limbs + limb_at(tiles, 0, 0); }

  /// The last few visitors come one to a task, so that all warps of a card finish together.
  TWINKERN_SHARED Index spans() const { return max<Index>(tiles / 2 - single_visits, 0) / span; }
  TWINKERN_SHARED Index stages() const { return tiles / 2 - spans() * (span - 1); }
  /// Of this part.
  Index tasks() const { return ceil_div(tiles * (stages() + 1) - part, parts); }

  /// How many of the tiles that follow one visit it. Of two that are opposite, the first takes the pair.
  static TWINKERN_SHARED Index reach(Index tiles, Index tile) {
    return (tiles - 1) / 2 + (tiles % 2 == 0 && tile < tiles / 2 ? 1 : 0);
  }

  TWINKERN_SHARED RingTask task(Index number) const {
    const Index tile = (number * parts + part) % tiles;
    const Index stage = (number * parts + part) / tiles;
    if (stage == stages()) return {tile, tile, tile + 1};
    const Index passed = stage + min(stage, spans()) * (span - 1);
    return {tile, tile + 1 + passed,
            tile + 1 + min(passed + (stage < spans() ? span : 1), reach(tiles, tile))};
  }

  /// The last tile is filled up with massless bodies, apart from each other and from the rest.
  static TWINKERN_SHARED Body<T> filler(Index i) {
    return {static_cast<T>((8 << Units::length_bits) + static_cast<int>(i & (ring_tile - 1))), 0, 0, 0};
  }
  TWINKERN_SHARED Body<T> body(Index i) const {
    return i < sum.sources.count ? sum.sources.bodies[i] : filler(i);
  }
  TWINKERN_SHARED T softening_term(Index i) const {
    return i < sum.sources.count ? sum.sources.softening_terms[i] : 0;
  }
};

/// Turns the integers into totals.
template <class T>
struct Narrow {
  Ring<T> ring;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index i) const {
    double totals[4] = {};
    double largest = 0;
    TWINKERN_UNROLL
    for (int component = 0; component < 4; ++component) {
      if (component >= ring.components) continue;
      const double quanta =
          Wide<T>::quanta(ring.limbs + ring.limb_at(i / ring_tile, component, 0) + i % ring_tile, ring_tile);
      if (component < 3) largest = max(largest, abs(quanta));
      totals[component] = Wide<T>::total(quanta, component, ring.sum.exact);
    }
    ring.sum.totals[i] = {totals[0], totals[1], totals[2], totals[3]};
    if (Wide<T>::is_too_faint(ring.sum.sources.bodies[i].mass, largest)) add_atomically(ring.unfit(), 1);
  }
};

template <class T>
void sum_pairs_on_cpu(Executor& executor, const Ring<T>& ring);
template <class T>
void sum_pairs_on_gpu(Executor& executor, const Ring<T>& ring);

}  // namespace twinkern::jobs::nbody
