#include <numeric>

#include "rows/kernels.hpp"
#include "rows/passes.hpp"

namespace twinkern::jobs::rows {
namespace {

/// Merges what the segments of a row have found.
template <class T>
struct EarlierSample {
  using Sum = T;

  static T merge(T earlier, T later) { return Samples<T>::missing(earlier) ? later : earlier; }
};

/// Neighbouring rows are searched together, since they may share cache lines.
template <class T>
void find_origins_on_cpu(Executor& executor, const AnyRows& rows) {
  constexpr Index group = 64;
  const Index groups = ceil_div(rows.set.inner, group);
  parallel_for(executor, groups * rows.set.outer, 256, [&](Index begin, Index end) {
    for (Index number = begin; number < end; ++number) {
      const Index outer = number / groups;
      const Index first = number % groups * group;
      Index pending[group];
      Index count = min(group, rows.set.inner - first);
      std::iota(pending, pending + count, first);
      for (Index i = 0; i < rows.set.length && count > 0; ++i) {
        const auto found = [&](Index inner) {
          const T sample = (&rows.x.at<const T>(outer, inner))[i * rows.x.strides.step];
          rows.out.at<T>(outer, inner) = sample;
          return !Samples<T>::missing(sample);
        };
        count = std::remove_if(pending, pending + count, found) - pending;
      }
    }
  });
}

template <class T>
void find_origins(Executor& executor, DType dtype, const Slab<T>& slab) {
  const auto find = [&](const RowSet& set) {
    const RowStrides dense{0, 1, set.inner};
    AnyRows rows{set, dtype, {slab.samples.data, slab.samples.strides}, slab.results};
    if (set.relay == Relay::keep) rows.out = {set.relayed, dense};
    if (set.relay == Relay::give) {
      rows.x = {set.relayed, dense};
      rows.set.length = 1;
    }
    on_device(
        executor, [&](auto& e) { find_origins_on_cpu<T>(e, rows); },
        [&](auto& e) { find_origins_on_gpu(e, rows); });
  };
  slab.carry != nullptr ? slab.carry->relay(executor, slab.rows, EarlierSample<T>(), find) : find(slab.rows);
}

}  // namespace

ArrayView sample_per_row(Executor& executor, const Pass& pass) {
  return executor.temporary(without_axis(pass.x.shape, pass.axis), pass.x.dtype,
                            without_axis(pass.x.strides, pass.axis));
}

void choose_origins(Executor& executor, Pass& pass) {
  if (pass.x.size() == 0) return;
  // A pass with an output goes to reduce/gpu, whose kernels for short rows search on from the first sample.
  const bool reduced = pass.results.data != nullptr || pass.out.data != nullptr;
  const bool searched_later =
      reduced && executor.on_gpu() && pass.blocks == nullptr && pass.x.shape[pass.axis] <= strands_per_chunk;
  if (pass.skip_nan && !searched_later) {
    Pass search = pass;
    search.out = {};
    search.results = sample_per_row(executor, pass);
    with_floating_type(pass.x.dtype, [&]<class T>(T) {
      for_each_layered_slab<T>(search,
                               [&](const Slab<T>& slab) { find_origins(executor, pass.x.dtype, slab); });
    });
    pass.origins = search.results;
  } else {
    const ConstArrayView x = pass.blocks != nullptr ? pass.blocks->first_samples() : pass.x;
    pass.origins = {x.data, x.dtype, without_axis(x.shape, pass.axis), without_axis(x.strides, pass.axis),
                    x.memory};
  }
}

}  // namespace twinkern::jobs::rows
