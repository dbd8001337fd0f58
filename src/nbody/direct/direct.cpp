/// Chooses between the two kinds of direct summation, and shares them among ranks.
#include <algorithm>

#include "nbody/direct/one_sided.hpp"
#include "nbody/direct/pairs.hpp"
#include "nbody/direct/sharing.hpp"

namespace twinkern::jobs::nbody {
namespace {

/// Whether the targets alone would leave much of the device idle.
bool are_too_few(Executor& executor, Index targets, Index sources) {
  if (executor.on_gpu())
    return sources > tile_lanes * tile_sources &&
           targets <= Index{24} * executor.gpu().properties().multiprocessors;
  return sources >= 8192 && targets < 64 * (executor.threads() - 1);
}

template <class T>
void sum_by_lanes(Executor& executor, const Summation<T>& sum) {
  const Index targets = sum.targets.count;
  const Index slabs = ceil_div(sum.sources.count, slab_sources);
  const Index together = std::clamp<Index>((1 << 16) / targets, 1, slabs);
  const auto sums = executor.scratch<Field<double>>(together * tile_lanes * targets);
  for (Index slab = 0; slab < slabs; slab += together) {
    const Executor::Stage stage(executor, static_cast<double>(slab) / static_cast<double>(together),
                                static_cast<double>(ceil_div(slabs, together)));
    const LaneSums lanes{slab, min(together, slabs - slab), targets, sums.get()};
    on_device(
        executor, [&](auto& e) { sum_lanes_on_cpu(e, sum, lanes); },
        [&](auto& e) { sum_lanes_on_gpu(e, sum, lanes); });
    map(executor, {1, 1, targets}, AddLanes{lanes, sum.totals});
  }
}

template <class T>
void sum_one_sided(Executor& executor, const Summation<T>& sum, const std::uint64_t* only_if = nullptr) {
  if (sum.targets.count == 0) return;
  if (only_if == nullptr && are_too_few(executor, sum.targets.count, sum.sources.count))
    return sum_by_lanes(executor, sum);
  on_device(
      executor, [&](auto& e) { sum_one_sided_on_cpu(e, sum, only_if); },
      [&](auto& e) { sum_one_sided_on_gpu(e, sum, only_if); });
}

template <class T>
void sum_pairs(Executor& executor, const Summation<T>& sum, const Ranks& ranks) {
  const Index count = sum.sources.count;
  // Longer tasks convert less, but there must be enough of them to fill a card.
  Ring<T> ring{sum,
               ceil_div(count, ring_tile),
               count < 49152 ? 1 : count < 393216 ? 4 : 8,
               sum.full() ? 4 : 3,
               0,
               1,
               nullptr};
  const Index length = ring.limb_at(ring.tiles, 0, 0) + 1;
  const auto limbs = executor.scratch<std::uint64_t>(length);
  ring.limbs = limbs.get();
  executor.fill_bytes(ring.limbs, length, 0);
  share_tasks(executor, ranks, ring.tiles * (ring.stages() + 1), [&](int part, int parts) {
    ring.part = part;
    ring.parts = parts;
    on_device(
        executor, [&](auto& e) { sum_pairs_on_cpu(e, ring); }, [&](auto& e) { sum_pairs_on_gpu(e, ring); });
  });
  if (ranks.count > 1) add_over_ranks(executor, ranks, ring.limbs, length);
  const Executor::Stage finishing(executor);
  map(executor, {1, 1, count}, Narrow<T>{ring});
  // One wait is quicker than many launches that find nothing to do.
  if (count > 4 * slab_sources && executor.download(ring.unfit()) == 0) return;
  sum_one_sided(executor, sum, ring.unfit());
}

}  // namespace

void add_over_ranks(Executor& executor, const Ranks& ranks, std::uint64_t* values, Index length) {
  if (!executor.on_gpu()) return ranks.add_up(values, length);
  executor.commit();  // The other ranks would not start again with this one.
  const ArrayView on_device(values, {length}, Memory::gpu);
  auto on_host = executor.download_all<std::uint64_t>(on_device);
  ranks.add_up(on_host.data(), length);
  executor.copy({on_host.data(), {length}}, on_device);
}

template <class T>
void sum_directly(Executor& executor, const Summation<T>& sum, const Ranks& ranks) {
  const Index count = sum.targets.count;
  if (sum.own_source == 0 && count >= least_for_pairs) return sum_pairs(executor, sum, ranks);
  if (!is_worth_sharing(ranks, sum)) return sum_one_sided(executor, sum);

  // Each rank's bits are added to the others' zeros.
  const Index first = count * ranks.rank / ranks.count;
  Summation<T> part = sum;
  part.targets = sum.targets.part(first, count * (ranks.rank + 1) / ranks.count);
  part.own_source += first;
  part.totals += first;
  executor.fill_bytes(sum.totals, count, 0);
  sum_one_sided(executor, part);
  add_over_ranks(executor, ranks, reinterpret_cast<std::uint64_t*>(sum.totals), 4 * count);
}

template void sum_directly(Executor&, const Summation<float>&, const Ranks&);
template void sum_directly(Executor&, const Summation<double>&, const Ranks&);

}  // namespace twinkern::jobs::nbody
