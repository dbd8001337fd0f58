#include "poisson/grid/visit.hpp"

#include "reduce/reduce.hpp"

namespace twinkern::jobs::poisson {

Totals::Totals(Executor& executor, const Lattice& lattice, int sums)
    : lattice_(lattice),
      capacity_(sums * count_runs(lattice)),
      partials_(executor.scratch<double>(capacity_)),
      totals_(executor.scratch<double>(most_sums + 1)) {}

void Totals::reserve(Executor& executor, Index floats) {
  if (floats <= 2 * capacity_) return;
  capacity_ = ceil_div(floats, 2);
  partials_ = {};
  partials_ = executor.scratch<double>(capacity_);
}

const double* Totals::add_up(Executor& executor, int sums) const {
  const Index runs = count_runs(lattice_);
  reduce(executor, {runs, sums}, SumOfRuns{partials_.get(), {1, runs}, totals_.get()});
  return totals_.get();
}

Totals::Sums Totals::read(Executor& executor) const {
  const std::vector<double> values = executor.download(totals_.get(), most_sums + 1);
  noted_ = values.back();
  Sums sums;
  std::copy_n(values.begin(), most_sums, sums.begin());
  return sums;
}

}  // namespace twinkern::jobs::poisson
