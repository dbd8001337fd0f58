/// Each block copies all bodies to its shared memory, and then takes groups of targets. A thread sums one
/// tile for one target, in the order that direct/one_sided.hpp or direct/pairs.hpp would, though it visits a
/// pair from both sides. Then a thread adds up the tiles for one component.
#pragma once

#include <bit>
#include <limits>

#include "gpu/launch.cuh"
#include "nbody/direct/one_sided.hpp"
#include "nbody/direct/pairs.hpp"
#include "nbody/direct/resident.hpp"

namespace twinkern::jobs::nbody::resident {

using namespace gpu;

constexpr int least_threads = 256, most_threads = 512;
constexpr int most_in_cluster = 16;
/// Of a group's targets: three components and a spare.
constexpr int finishers_each = 4;
/// At the start of shared memory, for a key from each warp.
constexpr int key_bytes = 8 * most_threads / warp_size;

enum Flag : std::uint8_t { pending, passed, failed };

struct Layout {
  template <class T>
  Layout(const DeviceProperties& device, const Resident<T>& bodies)
      : in_ring(bodies.targets == nullptr && bodies.count >= least_for_pairs),
        tile(in_ring ? ring_tile : tile_sources),
        tiles(static_cast<int>(ceil_div(bodies.count, tile))),
        split(!in_ring && bodies.target_count * tiles <= 64 * device.multiprocessors),
        whole_targets(bodies.targets != nullptr && tiles <= tile_lanes &&
                      bodies.target_count > tiles * warp_size * device.multiprocessors),
        width(width_for(device, bodies.target_count, bodies.targets == nullptr)),
        per_tile_log2(std::countr_zero<unsigned>(width * (split ? finishers_each : 1))),
        groups(static_cast<int>(ceil_div(in_ring ? tiles * tile : bodies.target_count, width))),
        blocks(std::min({groups, device.multiprocessors, least_threads})),
        threads(whole_targets
                    ? most_threads
                    : static_cast<int>(std::clamp<Index>(round_up(tiles << per_tile_log2, warp_size),
                                                         least_threads, most_threads))),
        shared_bytes(key_bytes + tiles * (tile + width) * static_cast<int>(sizeof(Body<T>))) {}

  bool fits(const DeviceProperties& device) const { return shared_bytes <= device.shared_bytes; }

  /// Narrow groups spread few targets over more multiprocessors, but a grid that one cluster holds meets
  /// sooner. A step of 256 bodies took 3.9 us with 32, 3.2 with 16 and 3.7 with 8 (H100, float32).
  int width_for(const DeviceProperties& device, Index targets, bool may_step) const {
    if (split) return may_step && targets <= 16 * most_in_cluster ? 16 : 8;
    return !in_ring && targets <= 16 * device.multiprocessors ? 16 : warp_size;
  }

  bool in_ring;  ///< Whether the order is that of direct/pairs.hpp.
  int tile, tiles;
  bool split;  ///< Whether four threads share a target's tile, since there are too few to fill the card.
  bool whole_targets;  ///< Whether a thread takes all tiles of a target, since there are few of them.
  int width;           ///< Targets in a group.
  int per_tile_log2;   ///< Of the threads that take one tile for a group.
  int groups, blocks, threads, shared_bytes;
};

/// The greatest of the block's keys. All its threads must call this, with a barrier between two calls.
template <class Key>
__device__ __forceinline__ Key greatest_in_block(Key key) {
  Key* of_warps = shared_memory<Key>();
  const auto across_warp = [](Key own) {
#if __CUDA_ARCH__ >= 800
    constexpr bool at_once = sizeof(Key) == 4;
    if constexpr (at_once) own = __reduce_max_sync(whole_warp, own);
#else
    constexpr bool at_once = false;
#endif
    for (int mask = at_once ? warp_size : 1; mask < warp_size; mask *= 2)
      own = max(own, shuffle_xor(own, mask));
    return own;
  };
  key = across_warp(key);
  if (lane_index() == 0) of_warps[warp_index()] = key;
  __syncthreads();
  return across_warp(lane_index() < static_cast<int>(blockDim.x) / warp_size ? of_warps[lane_index()] : 0);
}

template <class T>
class Block {
 public:
  /// The bits of a magnitude, which are in its order.
  using Key = std::conditional_t<sizeof(T) == 4, unsigned, std::uint64_t>;

  /// Takes in the masses.
  __device__ __forceinline__ Block(const Resident<T>& given, const Layout& layout)
      : given_(given),
        layout_(layout),
        count_(static_cast<int>(given.count)),
        bodies_(shared_memory<Body<T>>() + key_bytes / sizeof(Body<T>)),
        sums_(bodies_ + layout.tiles * layout.tile) {
    // Each waits in its body's place until the unit is known.
    const auto mass = [&](int i) -> double& { return reinterpret_cast<double&>(bodies_[i]); };
    std::uint64_t largest = 0;
    const auto take_in = [&](const auto* masses) {
      for_each_body([&](int i) { return masses[i * given.mass_stride]; },
                    [&](int i, double loaded) {
                      mass(i) = loaded;
                      largest = max(largest, abs_key(loaded));
                      sound &= loaded > 0 && is_finite(loaded);
                    });
    };
    given.mass_dtype == DType::float32 ? take_in(static_cast<const float*>(given.masses))
                                       : take_in(static_cast<const double*>(given.masses));
    mass_unit_ = mass_unit_for(bit_cast<double>(greatest_in_block(largest)));
    const double per_mass = 1 / mass_unit_;
    for (int i = thread_index(); i < count_; i += blockDim.x)
      bodies_[i].mass = static_cast<T>(mass(i) * per_mass);
    if (const int i = count_ + thread_index(); i < layout.tiles * layout.tile)
      bodies_[i] = Ring<T>::filler(i);
    __syncthreads();
  }

  static __device__ __forceinline__ Key key_of(T x) { return bit_cast<Key>(x) & ~Key{0} >> 1; }

  /// Takes in the positions, which `load(body)` gives, in the units of a Summation. `extent` may have
  /// targets'. The units seldom change from step to step, so the last are tried first.
  template <class Load>
  __device__ __forceinline__ void place(const Load& load, Key extent) {
    for (;;) {
      for_each_body(load, [&](int i, const Body<T>& loaded) {
        const Body<T> body = scaled(loaded);
        extent = max(max(extent, key_of(loaded.x)), max(key_of(loaded.y), key_of(loaded.z)));
        bodies_[i] = {body.x, body.y, body.z, bodies_[i].mass};
      });
      extent = greatest_in_block(extent);
      const Key exponent = extent >> (std::numeric_limits<T>::digits - 1);
      if (exponent == exponent_) return;
      exponent_ = exponent;
      extent_ = {{abs_key(bit_cast<T>(extent))}};
      // A power of two, so the products are rounded as they would be from float64.
      scale_ = static_cast<T>(units().per_length());
      softening_ = units().template squared<T>(given_.softening);
      sound &= scale_ == units().per_length() && is_finite(bit_cast<T>(extent));
      __syncthreads();
    }
  }

  /// For each component of the block's targets, one thread calls `before(index)` and then `after(index,
  /// acceleration, what the first returned)`. The indices are those of an N x 3 array.
  template <class Before, class After>
  __device__ __forceinline__ void accelerate(const Before& before, const After& after) {
    const int width = layout_.width;
    const int seat = (layout_.split ? thread_index() / finishers_each : thread_index()) & (width - 1);
    const int finished_seat = thread_index() / finishers_each;
    const int component = thread_index() % finishers_each;
    for (int group = blockIdx.x; group < layout_.groups; group += gridDim.x) {
      const int finished = target_at(group, finished_seat);
      const bool finishes = finished_seat < width && finished < given_.target_count && component < 3;
      decltype(before(0)) held{};
      if (finishes) held = before(3 * finished + component);

      const int target = min(target_at(group, seat), static_cast<int>(given_.target_count) - 1);
      for (int tile = thread_index() >> layout_.per_tile_log2; tile < layout_.tiles;
           tile += blockDim.x >> layout_.per_tile_log2) {
        if (layout_.split) {
          (&sums_[tile * width + seat].x)[component] = sum_component(target, tile, component);
          continue;
        }
        const Field<T> sum = layout_.in_ring ? sum_in_ring(target, tile) : sum_in_sequence(target, tile);
        sums_[tile * width + seat] = {sum.x, sum.y, sum.z, 0};
      }
      __syncthreads();
      if (finished_seat < width) {
        const T* parts = &sums_[finished_seat].x + component;
        const double total = layout_.in_ring ? add_as_integers(parts, finished) : add_by_lanes(parts);
        const T acceleration = Unpack<T>{nullptr, nullptr, given_.G, mass_unit_, units()}.acceleration(total);
        if (finishes) sound &= is_finite(acceleration);
        if (finishes) after(3 * finished + component, acceleration, held);
      }
      if (group + gridDim.x < layout_.groups) __syncthreads();
    }
  }

  /// The accelerations, if the layout has whole targets.
  __device__ __forceinline__ void accelerate_whole_targets() {
    const int first = (warp_index() * gridDim.x + blockIdx.x) * warp_size + lane_index();
    for (int target = first; target < given_.target_count; target += gridDim.x * blockDim.x) {
      Field<double> total{};
#pragma unroll 1
      for (int tile = 0; tile < layout_.tiles; ++tile) add_field(total, sum_in_sequence(target, tile));
      const Unpack<T> unpack{&total,     nullptr, given_.G,
                             mass_unit_, units(), given_.accelerations + 3 * target};
      sound &= unpack(0, 0, 0).keys[0] == 0;
    }
  }

  /// Each block has a flag of its own.
  __device__ __forceinline__ void tell(Flag* flags) const {
    const bool all = __syncthreads_and(sound) != 0;
    if (thread_index() == 0) flags[blockIdx.x] = all ? passed : failed;
  }

  bool sound = true;  ///< As far as this thread has seen.

 private:
  /// Calls `use(body, load(body))`, with several loads under way at once.
  template <class Load, class Use>
  __device__ __forceinline__ void for_each_body(const Load& load, const Use& use) const {
    constexpr int together = 4;
#pragma unroll 1
    for (int first = thread_index(); first < count_; first += together * blockDim.x) {
      decltype(load(0)) loaded[together] = {};
#pragma unroll
      for (int k = 0; k < together; ++k) {
        if (const int i = first + k * blockDim.x; i < count_) loaded[k] = load(i);
      }
#pragma unroll
      for (int k = 0; k < together; ++k) {
        if (const int i = first + k * blockDim.x; i < count_) use(i, loaded[k]);
      }
    }
  }

  __device__ __forceinline__ Units units() const { return {&extent_, given_.softening}; }
  __device__ __forceinline__ Body<T> scaled(const Body<T>& body) const {
    return {body.x * scale_, body.y * scale_, body.z * scale_, body.mass};
  }

  /// In a ring, a group has all the bodies of four lanes, so a warp reads only four sources at a time.
  __device__ __forceinline__ int target_at(int group, int seat) const {
    if (!layout_.in_ring) return group * layout_.width + seat;
    constexpr int lanes = warp_size / bodies_per_lane, groups = ring_lanes / lanes;
    return group / groups * ring_tile + seat % bodies_per_lane * ring_lanes + group % groups * lanes +
           seat / bodies_per_lane;
  }

  /// A target and a tile of direct/one_sided.hpp. The fillers at the end of the last tile add zeros.
  struct Sequence {
    __device__ __forceinline__ T weight(int j, const Separation<T>& apart, T mass) const {
      const T found = mass * inverse_cube<T>(apart.squared);
      return j == itself ? 0 : found;
    }

    Body<T> own;
    const Body<T>* sources;
    int count, itself;
    T softening;
  };

  __device__ __forceinline__ Sequence sequence_of(int target, int tile) const {
    const bool is_body = given_.targets == nullptr;
    const T* at = given_.targets + (is_body ? 0 : 3 * target);
    const int first = tile * tile_sources;
    return {is_body ? bodies_[target] : scaled({at[0], at[1], at[2], 0}), bodies_ + first,
            min(count_ - first, int{tile_sources}), is_body ? target - first : -1, softening_};
  }

  __device__ __forceinline__ Field<T> sum_in_sequence(int target, int tile) const {
    const Sequence sequence = sequence_of(target, tile);
    constexpr int together = 16;
    Field<T> field{};
#pragma unroll 1
    for (int first = 0; first < sequence.count; first += together) {
#pragma unroll
      for (int j = first; j < first + together; ++j) {
        const Body<T> source = sequence.sources[j];
        const Separation<T> apart(sequence.own, source, sequence.softening);
        apart.template pull_first<false>(field, sequence.weight(j, apart, source.mass));
      }
    }
    return field;
  }

  /// The same by four threads, each of which finds a quarter of the weights and sums one component.
  __device__ __forceinline__ T sum_component(int target, int tile, int component) const {
    const Sequence sequence = sequence_of(target, tile);
    const T own = component == 0 ? sequence.own.x : component == 1 ? sequence.own.y : sequence.own.z;
    constexpr int together = 64 / sizeof(T);
    T sum = 0;
#pragma unroll 1
    for (int first = 0; first < sequence.count; first += together * finishers_each) {
      T weights[together];
#pragma unroll
      for (int k = 0; k < together; ++k) {
        const int j = first + k * finishers_each + component;
        const Body<T> source = sequence.sources[j];
        weights[k] = sequence.weight(j, {sequence.own, source, sequence.softening}, source.mass);
      }
#pragma unroll
      for (int j = 0; j < together * finishers_each; ++j) {
        const T weight =
            __shfl_sync(whole_warp, weights[j / finishers_each], j % finishers_each, finishers_each);
        sum = fma(weight, (&sequence.sources[first + j].x)[component] - own, sum);
      }
    }
    return sum;
  }

  __device__ __forceinline__ Field<T> sum_in_ring(int target, int tile) const {
    const Body<T> own = bodies_[target];
    const Body<T>* sources = bodies_ + tile * ring_tile;
    Field<T> field{};
    const auto lane_at = [&](int turn) { return (target + turn) & (ring_lanes - 1); };
    const auto meet = [&](const Body<T> source, bool itself) {
      const Separation<T> apart(own, source, softening_);
      const T cube = scaled_inverse_cube<T, true>(apart.squared);
      apart.template pull_first<false>(field, source.mass * (itself ? 0 : cube));
    };
    // The same for the whole warp, whose last targets may stand in for fillers.
    const int home = target / ring_tile;
    const int ahead = tile >= home ? tile - home : tile - home + layout_.tiles;
    if (ahead <= Ring<T>::reach(layout_.tiles, home)) {
#pragma unroll 1
      for (int row = 0; row < bodies_per_lane; ++row) {
#pragma unroll
        for (int turn = 0; turn < ring_lanes; ++turn)
          meet((sources + row * ring_lanes)[lane_at(turn)],
               turn == 0 && tile * bodies_per_lane + row == target / ring_lanes);
      }
    } else {
#pragma unroll 2
      for (int turn = 0; turn < ring_lanes; ++turn) {
#pragma unroll
        for (int row = 0; row < bodies_per_lane; ++row)
          meet((sources + lane_at(-turn))[row * ring_lanes], false);
      }
    }
    return field;
  }

  __device__ __forceinline__ double part(const T* parts, int tile) const {
    return parts[tile * layout_.width * finishers_each];
  }

  __device__ __forceinline__ double add_by_lanes(const T* parts) const {
    double total = 0;
    if (layout_.tiles <= tile_lanes) {
#pragma unroll 2
      for (int tile = 0; tile < layout_.tiles; ++tile) total += part(parts, tile);
      return total;
    }
    for (int lane = 0; lane < tile_lanes; ++lane) {
      double of_lane = 0;
#pragma unroll 1
      for (int tile = lane; tile < layout_.tiles; tile += tile_lanes) of_lane += part(parts, tile);
      total += of_lane;
    }
    return total;
  }

  __device__ __forceinline__ double add_as_integers(const T* parts, int target) {
    std::uint64_t limbs[Wide<T>::limbs] = {};
    bool fits = true;
#pragma unroll 4
    for (int tile = 0; tile < layout_.tiles; ++tile) {
      double value = part(parts, tile);
      fits &= Wide<T>::holds(value, 0);
#pragma unroll
      for (int limb = Wide<T>::limbs - 1; limb >= 0; --limb) limbs[limb] += Wide<T>::take(value, 0, limb);
    }
    const double quanta = Wide<T>::quanta(limbs, 1);
    double largest = abs(quanta);
    for (int mask = 1; mask < finishers_each; mask *= 2) largest = max(largest, shuffle_xor(largest, mask));
    sound &= fits && !Wide<T>::is_too_faint(bodies_[target].mass, largest);
    return Wide<T>::total(quanta, 0, true);
  }

  const Resident<T>& given_;
  const Layout& layout_;
  int count_;
  Body<T>*bodies_, *sums_;
  double mass_unit_;
  Maxima<1> extent_;
  Key exponent_ = ~Key{0};  ///< Of the extent.
  T scale_ = 1, softening_;
};

}  // namespace twinkern::jobs::nbody::resident
