#include "rows/passes.hpp"

namespace twinkern::jobs::rows {

void compute_statistic(Executor& executor, const Pass& pass, Statistic statistic,
                       const VarianceOptions& options) {
  for_each_slab(pass, [&]<class T>(const Slab<T>& slab) {
    const Total<T> total = total_of(slab, statistic);
    const Divisor freedom = Divisor::of(total.count.value - options.ddof);
    if constexpr (!std::is_integral_v<T>) {
      if (pass.skip_nan)
        return reduce(
            executor, slab,
            Variance<T, true>{total, options.ddof, freedom, options.cancelled, options.only_cancelled});
    }
    if (statistic < Statistic::variance) return reduce(executor, slab, total);
    reduce(executor, slab,
           Variance<T, false>{total, options.ddof, freedom, options.cancelled, options.only_cancelled});
  });
}

}  // namespace twinkern::jobs::rows
