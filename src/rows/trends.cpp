#include "rows/trends.hpp"

#include "rows/passes.hpp"

namespace twinkern::jobs::rows {

void remove_trend(Executor& executor, const Pass& pass, bool sloped) {
  for_each_slab(pass, [&]<class T>(const Slab<T>& slab) {
    Total<T> total = total_of(slab, Statistic::mean);
    total.length -= 2 * slab.first;  // Positions still count from the middle of the whole row.
    auto* out = static_cast<Floating<T>*>(slab.out.data);
    const LineRemoval<T> line{total, out, slab.out.strides,
                              LineRemoval<T>::squared_positions_of(total.count.value)};
    if constexpr (!std::is_integral_v<T>) {
      const GappedRemoval<T> gapped{line, sloped};
      if constexpr (!is_complex<T>) {
        if (pass.skip_nan && !sloped)
          return reduce(executor, slab, gapped, GappedLevel<GappedRemoval<T>>{gapped});
      }
      if (pass.skip_nan) return reduce(executor, slab, gapped);
    }
    if (sloped) return reduce(executor, slab, line);
    reduce(executor, slab, LevelRemoval<T>{total, out, slab.out.strides});
  });
}

}  // namespace twinkern::jobs::rows
