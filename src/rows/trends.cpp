#include "rows/trends.hpp"

#include "rows/passes.hpp"

namespace twinkern::jobs::rows {
namespace {

template <class T>
void remove(Executor& executor, const Slab<T>& slab, bool sloped, bool skip_nan) {
  Total<T> total = total_of(slab, Statistic::mean);
  total.length -= 2 * slab.first;  // Positions still count from the middle of the whole row.
  auto* out = static_cast<Floating<T>*>(slab.out.data);
  const LineRemoval<T> line{total, out, slab.out.strides,
                            LineRemoval<T>::squared_positions_of(total.count.value)};
  const LevelRemoval<T> level{total, out, slab.out.strides};
  const EitherRemoval<T> either{line, sloped ? 1.0 : 0.0};
  const GappedRemoval<T> gapped{line, sloped};
  if constexpr (std::is_floating_point_v<T>) {
    if (skip_nan && sloped) return reduce_safely(executor, slab, gapped, gapped, gapped);
    if (skip_nan) return reduce_safely(executor, slab, GappedLevel<GappedRemoval<T>>{gapped}, gapped, gapped);
    sloped ? reduce_safely(executor, slab, line, line, either)
           : reduce_safely(executor, slab, level, level, either);
  } else {
    if constexpr (is_complex<T>) {
      if (skip_nan) return reduce_safely(executor, slab, gapped);
    }
    if constexpr (std::is_same_v<T, Complex<float>>) {
      if (!sloped) return reduce(executor, slab, level, either);
    }
    reduce_safely(executor, slab, either);
  }
}

}  // namespace

void remove_trend(Executor& executor, const Pass& pass, bool sloped) {
  with_widened_type(pass.x.dtype, [&]<class T>(T) {
    for_each_layered_slab<T>(pass,
                             [&](const Slab<T>& slab) { remove(executor, slab, sloped, pass.skip_nan); });
  });
}

}  // namespace twinkern::jobs::rows
