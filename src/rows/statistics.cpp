#include "rows/passes.hpp"

namespace twinkern::jobs::rows {

void compute_statistic(Executor& executor, const Pass& pass, Statistic statistic,
                       const VarianceOptions& options) {
  for_each_slab(pass, [&]<class T>(const Slab<T>& slab) {
    const Total<T> total = total_of(slab, statistic);
    const Divisor freedom = Divisor::of(total.count.value - options.ddof);
    const auto reduce_variance = [&]<bool SkipNan>(std::bool_constant<SkipNan>) {
      const Variance<T, SkipNan> op{total, options.ddof, freedom, options.cancelled, options.only_cancelled};
      // Rows that overflow are then marked and taken again, which spares the others the second sums.
      if (options.cancelled != nullptr) return twinkern::reduce(executor, slab.rows, op, slab.carry);
      if constexpr (SkipNan && !is_complex<T>) {
        if (statistic < Statistic::variance)
          return reduce(executor, slab, op, GappedLevel<Variance<T, true>>{op});
      }
      reduce(executor, slab, op);
    };
    if constexpr (!std::is_integral_v<T>) {
      if (pass.skip_nan) return reduce_variance(std::true_type());
    }
    if (statistic < Statistic::variance) return reduce(executor, slab, total);
    reduce_variance(std::false_type());
  });
}

}  // namespace twinkern::jobs::rows
