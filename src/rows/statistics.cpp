#include "rows/passes.hpp"
#include "rows/retaking.hpp"

namespace twinkern::jobs::rows {
namespace {

/// A row's centre is kept in the place of its result.
void retake_marked(Executor& executor, const RowSet& rows, Variance<double, true> variance) {
  variance.options.marks = false;
  Variance<double, true> centre = variance;
  centre.statistic = Statistic::centre;
  variance.origins = {variance.results.data, variance.results.strides};
  using Safe = OverflowSafe<Variance<double, true>>;
  on_device(
      executor, [](auto&) {},
      [&](auto& e) { retake_rows_on_gpu(e, rows, Safe{{centre}}, Safe{{variance}}); });
}

template <class T>
void compute(Executor& executor, const Slab<T>& slab, Statistic statistic, const VarianceOptions& options,
             bool skip_nan) {
  const Total<T> total = total_of(slab, statistic);
  const Divisor freedom = Divisor::of(total.count.value - options.ddof);
  const Variance<T, false> plain{total, options, freedom};
  const Variance<T, true> general{total, options, freedom, skip_nan};
  const bool spreads = statistic >= Statistic::variance;
  if (!spreads && !skip_nan) return reduce_safely(executor, slab, total, total, general);
  if constexpr (std::is_same_v<T, double>) {
    // Rows that overflow are then marked and taken again, which spares the others the second sums.
    if (options.marks) {
      skip_nan ? reduce(executor, slab, general) : reduce(executor, slab, plain);
      if (options.marked == nullptr) retake_marked(executor, slab.rows, general);
      return;
    }
    if (converts(total) && spreads) return reduce(executor, slab, plain);  // Integers cannot overflow.
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (!spreads)
      return reduce_safely(executor, slab, GappedLevel<Variance<T, true>>{general}, general, general);
    if (skip_nan) return reduce_safely(executor, slab, general, general, general);
  }
  if constexpr (!std::is_same_v<T, Complex<double>>) {
    if (!skip_nan) return reduce_safely(executor, slab, plain, plain, general);
  }
  if constexpr (is_complex<T>) reduce_safely(executor, slab, general);
}

}  // namespace

void compute_statistic(Executor& executor, const Pass& pass, Statistic statistic,
                       const VarianceOptions& options) {
  with_widened_type(pass.x.dtype, [&]<class T>(T) {
    for_each_layered_slab<T>(
        pass, [&](const Slab<T>& slab) { compute(executor, slab, statistic, options, pass.skip_nan); });
  });
}

}  // namespace twinkern::jobs::rows
