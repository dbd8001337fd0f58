#include "poisson/direct/widened.hpp"

#include "poisson/arguments.hpp"
#include "poisson/direct/direct.hpp"

namespace twinkern::jobs::poisson {
namespace {

class WidenedSolver final : public Solver {
 public:
  /// The caller's grid starts at `first` in the `whole` one, which `inner` solves on.
  WidenedSolver(std::unique_ptr<Solver> inner, Shape whole, Shape first, const Strategy& strategy)
      : Solver(static_cast<int>(whole.size()), strategy),
        inner_(std::move(inner)),
        whole_(std::move(whole)),
        first_(std::move(first)) {}

  std::unique_ptr<Solver> moved_to(Executor& executor) const override {
    return std::make_unique<WidenedSolver>(inner_->moved_to(executor), whole_, first_, strategy_);
  }

 private:
  void solve_items(Executor& executor, const ConstArrayView& f,
                   const std::optional<ConstArrayView>& /*initial*/, const ArrayView& potential,
                   PoissonReport& worst) override {
    const Executor::Scope scope(executor);
    const ArrayView wide = executor.temporary(whole_, potential.dtype);
    ArrayView part = wide;
    for (int axis = 0; axis < rank_; ++axis)
      part = slice(part, axis, first_[axis], first_[axis] + f.shape[1 + axis]);
    for (Index item = 0; item < f.shape[0]; ++item) {
      const Executor::Stage stage(executor, static_cast<double>(item), static_cast<double>(f.shape[0]));
      executor.fill_bytes(static_cast<std::uint8_t*>(wide.data), wide.size() * size_of(wide.dtype), 0);
      executor.copy(item_of(f, item), part);
      include(worst, inner_->solve(executor, wide, {}, wide));
      executor.copy(part, item_of(potential, item));
    }
  }

  std::unique_ptr<Solver> inner_;
  Shape whole_, first_;
};

}  // namespace

std::unique_ptr<Solver> make_widened_solver(Executor& executor, const Shape& shape,
                                            const PoissonOptions& options, const Strategy& strategy) {
  Shape whole = shape;
  Shape first(shape.size());
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (is_open(options, axis, 0) || is_open(options, axis, 1)) whole[axis] = max<Index>(shape[axis], 3);
    first[axis] = is_open(options, axis, 1) ? 0 : whole[axis] - shape[axis];
  }
  auto solver = make_direct_solver(executor, separate(executor, whole, options), strategy);
  if (whole == shape) return solver;
  return std::make_unique<WidenedSolver>(std::move(solver), whole, first, strategy);
}

}  // namespace twinkern::jobs::poisson
