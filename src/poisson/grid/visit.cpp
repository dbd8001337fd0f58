#include "poisson/grid/visit.hpp"

#include "reduce/reduce.hpp"

namespace twinkern::jobs::poisson {

Totals::Totals(Executor& executor, const Lattice& lattice, int sums)
    : lattice_(lattice),
      capacity_(sums * count_runs(lattice)),
      partials_(executor.scratch<double>(capacity_)),
      totals_(executor.scratch<Sums>(1)) {}

void Totals::reserve(Executor& executor, Index floats) {
  if (floats <= 2 * capacity_) return;
  capacity_ = ceil_div(floats, 2);
  partials_ = {};
  partials_ = executor.scratch<double>(capacity_);
}

Totals::Sums Totals::finish(Executor& executor, int sums) const {
  const Index runs = count_runs(lattice_);
  reduce(executor, {runs, sums},
         SumOfRuns{partials_.get(), {1, runs}, reinterpret_cast<double*>(totals_.get())});
  return executor.download(totals_.get());
}

}  // namespace twinkern::jobs::poisson
