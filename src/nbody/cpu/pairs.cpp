/// The lanes of direct/pairs.hpp are those of a few SIMD registers. A group of visitors lies twice over in
/// memory, so that a turn is a load from one place further on.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nbody/cpu/pairs.cpp"
#include "nbody/direct/pairs.hpp"

#include <mutex>
#include <span>

#include "cpu/simd.hpp"
#include "exec/parallel.hpp"

HWY_BEFORE_NAMESPACE();
namespace twinkern::jobs::nbody::HWY_NAMESPACE {

using cpu::HWY_NAMESPACE::Lanes;

template <class T, bool Full>
class PairTask {
 public:
  using V = Lanes<T>;
  static constexpr int components = Full ? 4 : 3;

  /// Each tile's totals have a lock.
  PairTask(const Ring<T>& ring, std::span<std::mutex> locks) : ring_(ring), locks_(locks) {}

  void run(const RingTask& task) {
    for (int i = 0; i < ring_tile; ++i) place(own_, i, task.tile * ring_tile + i);
    for (auto& sums : own_sums_) std::fill_n(sums, ring_tile, 0);
    for (Index unwrapped = task.first; unwrapped < task.last; ++unwrapped) {
      const Index tile = unwrapped % ring_.tiles;
      for (int group = 0; group < bodies_per_lane; ++group) {
        for (int i = 0; i < 2 * ring_lanes; ++i)
          place(visitors_, i, tile * ring_tile + group * ring_lanes + i % ring_lanes);
        tile == task.tile ? turn_through<true>(group) : turn_through<false>(group);
      }
      if (tile != task.tile) merge(tile, visitor_sums_);
    }
    merge(task.tile, own_sums_);
  }

 private:
  template <std::size_t Length>
  void place(T (&to)[5][Length], int at, Index number) const {
    const Body<T> body = ring_.body(number);
    to[0][at] = body.x;
    to[1][at] = body.y;
    to[2][at] = body.z;
    to[3][at] = body.mass;
    if constexpr (Full) to[4][at] = ring_.softening_term(number);
  }

  template <class Four, class Arrays>
  static Four load(const Arrays& from, int at) {
    return {V::load(from[0] + at), V::load(from[1] + at), V::load(from[2] + at), V::load(from[3] + at)};
  }

  template <class Arrays>
  static void store(const Field<V>& field, Arrays& to, int at) {
    field.x.store(to[0] + at);
    field.y.store(to[1] + at);
    field.z.store(to[2] + at);
    if constexpr (Full) field.potential.store(to[3] + at);
  }

  template <bool Exact>
  void take_powers() {
#pragma GCC unroll 4
    for (int at = 0; at < ring_tile; at += V::count) {
      const V squared = V::load(cubes_ + at);
      (Exact ? scaled_inverse_cube<T, true>(squared) : inverse_cube<T>(squared)).store(cubes_ + at);
    }
  }

  /// Distances, their powers and the sums are each a loop of their own. In one loop the chain of dependent
  /// operations is longer than the processor looks ahead.
  template <bool AtHome>
  HWY_FLATTEN void turn_through(int group) {
    const V common_softening(ring_.sum.common_softening());
    alignas(64) T turning[4][2 * ring_lanes] = {};
    for (int turn = 0; turn < ring_lanes; ++turn) {
      const auto separation = [&](int at, const Body<V>& visitor, int lane) {
        const V softening =
            Full ? V::load(own_[4] + at) + V::load(visitors_[4] + lane + turn) : common_softening;
        return Separation<V>(load<Body<V>>(own_, at), visitor, softening);
      };
      for (int lane = 0; lane < ring_lanes; lane += V::count) {
        const auto visitor = load<Body<V>>(visitors_, lane + turn);
#pragma GCC unroll 8
        for (int at = lane; at < lane + ring_tile; at += ring_lanes)
          separation(at, visitor, lane).squared.store(cubes_ + at);
      }
      ring_.sum.exact ? take_powers<true>() : take_powers<false>();
      if (AtHome && turn == 0) std::fill_n(cubes_ + group * ring_lanes, ring_lanes, 0);
      for (int lane = 0; lane < ring_lanes; lane += V::count) {
        const auto visitor = load<Body<V>>(visitors_, lane + turn);
        auto visiting = load<Field<V>>(turning, lane + turn);
#pragma GCC unroll 8
        for (int at = lane; at < lane + ring_tile; at += ring_lanes) {
          const Separation<V> apart = separation(at, visitor, lane);
          const V cube = V::load(cubes_ + at);
          auto field = load<Field<V>>(own_sums_, at);
          apart.template pull_first<Full>(field, visitor.mass * cube);
          store(field, own_sums_, at);
          if constexpr (!AtHome) apart.template pull_second<Full>(visiting, V::load(own_[3] + at) * cube);
        }
        store(visiting, turning, lane + turn);
      }
      for (int c = 0; c < components; ++c) turning[c][turn + ring_lanes] = turning[c][turn];
    }
    for (int c = 0; c < components; ++c)
      std::copy_n(turning[c] + ring_lanes, ring_lanes, visitor_sums_[c] + group * ring_lanes);
  }

  void merge(Index tile, const T (&sums)[4][ring_tile]) const {
    const std::lock_guard lock(locks_[tile]);
    std::uint64_t unfit = 0;
    for (int component = 0; component < components; ++component) {
      std::uint64_t* limbs = ring_.limbs + ring_.limb_at(tile, component, 0);
      const auto add = [&](int i) TWINKERN_INLINED {
        double value = sums[component][i];
        const bool fits = Wide<T>::holds(value, component);
        TWINKERN_UNROLL
        for (int limb = Wide<T>::limbs - 1; limb >= 0; --limb)
          limbs[limb * ring_tile + i] += Wide<T>::take(value, component, limb);
        return fits ? std::uint64_t{0} : 1;
      };
#pragma omp simd reduction(| : unfit)
      for (int i = 0; i < ring_tile; ++i) unfit |= add(i);
    }
    if (unfit != 0) add_atomically(ring_.unfit(), 1);
  }

  const Ring<T>& ring_;
  std::span<std::mutex> locks_;
  alignas(64) T own_[5][ring_tile];
  T own_sums_[4][ring_tile], visitor_sums_[4][ring_tile];
  T visitors_[5][2 * ring_lanes];
  T cubes_[ring_tile];
};

template <class T>
void do_task(const Ring<T>& ring, std::span<std::mutex> locks, Index number) {
  ring.sum.full() ? PairTask<T, true>(ring, locks).run(ring.task(number))
                  : PairTask<T, false>(ring, locks).run(ring.task(number));
}

}  // namespace twinkern::jobs::nbody::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinkern::jobs::nbody {

template <class T>
void sum_pairs_on_cpu(Executor& executor, const Ring<T>& ring) {
  auto* kernel = TWINKERN_FOR_INSTRUCTION_SET(executor.instruction_set(), do_task<T>);
  std::vector<std::mutex> locks(ring.tiles);
  parallel_for(executor, ring.tasks(), 1, [&](Index begin, Index end) {
    for (Index number = begin; number < end; ++number) kernel(ring, locks, number);
  });
}

template void sum_pairs_on_cpu(Executor&, const Ring<float>&);
template void sum_pairs_on_cpu(Executor&, const Ring<double>&);

}  // namespace twinkern::jobs::nbody
#endif
