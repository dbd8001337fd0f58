/// Queues all the passes of a solve and then waits once. The device itself checks each source, and writes no
/// potential for one that it refuses.
#include "poisson/direct/direct.hpp"

#include <utility>

#include "gpu/transfer_ring.hpp"
#include "poisson/direct/inverse.hpp"
#include "poisson/direct/sample.hpp"

namespace twinkern::jobs::poisson {
namespace {

/// Between these magnitudes of a source, sums of squares neither overflow nor lose digits. A float32
/// potential that is written straight to the caller's array must also be far from overflowing.
constexpr double least_magnitude = 0x1p-400, greatest_magnitude = 0x1p400, greatest_in_float32 = 0x1p60;

/// Beyond this estimate of the error, a problem is too nearly singular for its answer to count as converged.
constexpr double greatest_error = 1e-6;

class DirectSolver final : public Solver {
 public:
  DirectSolver(Executor& executor, Separation problem, const Strategy& strategy);

  std::unique_ptr<Solver> moved_to(Executor& executor) const override {
    return make_direct_solver(executor, problem_, strategy_);
  }

 private:
  void solve_items(Executor& executor, const ConstArrayView& f, const std::optional<ConstArrayView>& initial,
                   const ArrayView& potential, PoissonReport& worst) override;
  std::vector<Findings> attempt(Executor& executor, const ConstArrayView& f, const ArrayView& out,
                                double scale);
  void queue(Executor& executor, const ConstArrayView& f, const ArrayView& out, double scale, double* memory,
             Findings* findings, Findings* reports) const;
  Findings solve_rescaled(Executor& executor, const ConstArrayView& f, const ArrayView& out, Findings found);
  PoissonReport report_of(const Findings& found) const;

  /// With `free`, indices count from the first free point.
  Strided strided(const ConstArrayView& items, bool free) const;
  RightSide right_side(const ConstArrayView& f, double scale) const;
  FaceValues face(int axis, int side, bool free) const;
  template <class Pass>
  void visit_walls(Executor& executor, const ConstArrayView& items, const Pass& pass) const;
  void hold_walls(Executor& executor, const ArrayView& out, const Findings* findings) const;
  /// The doubles that each item needs: the inverse's, two for each complex line, and the sample's.
  Index memory_size() const {
    return inverse_->work_size() + 2 * count_pairs(inverse_->lines()) + sample_.count;
  }
  Index wall_nodes() const { return walls_[0].box.size() + walls_[1].box.size() + walls_[2].box.size(); }

  Separation problem_;
  Walls walls_[3];
  Scratch<double> face_values_[3][2];
  std::optional<SeparableInverse> inverse_;  ///< Empty if every point lies on a wall.
  Scratch<SamplePoint> sample_points_;
  Scratch<std::uint8_t> kept_groups_;
  Sample sample_{};
  Scratch<double> memory_;  ///< For one item.
};

DirectSolver::DirectSolver(Executor& executor, Separation problem, const Strategy& strategy)
    : Solver(problem.axes[0].number < 0 ? 2 : 3, strategy), problem_(std::move(problem)) {
  const Executor::Stage preparing(executor);
  for (int face = 0; face < 6; ++face) {
    const std::vector<double>& values = problem_.axes[face / 2].ends[face % 2].values;
    if (!values.empty()) face_values_[face / 2][face % 2] = executor.upload(values);
  }
  for (int axis = 0; axis < 3; ++axis) {
    const auto& axes = problem_.axes;
    const bool low = axes[axis].ends[0].holds_nodes, high = axes[axis].ends[1].holds_nodes;
    const Index last = axes[axis].points - 1;
    walls_[axis] = {
        {(low ? 1 : 0) + (high ? 1 : 0), axes[axis == 0 ? 1 : 0].points, axes[axis == 2 ? 1 : 2].points},
        {low ? 0 : last, last}};
  }
  if (problem_.free_points() == 0) return;
  inverse_.emplace(executor, problem_);
  const std::vector<SamplePoint> points = choose_sample(problem_);
  sample_points_ = executor.upload(points);
  kept_groups_ = executor.upload(groups_round(problem_, points));
  sample_ = {sample_points_.get(), std::ssize(points), nullptr};
  memory_ = executor.scratch<double>(memory_size());
}

Strided DirectSolver::strided(const ConstArrayView& items, bool free) const {
  Index strides[3];
  Index offset = 0;
  for (int axis = 0; axis < 3; ++axis) {
    const SeparateAxis& own = problem_.axes[axis];
    strides[axis] = own.number < 0 ? 0 : items.strides[1 + own.number];
    offset += free ? own.first * strides[axis] : 0;
  }
  return {const_cast<void*>(advance(items.data, items.dtype, offset)),
          items.dtype,
          items.strides[0],
          {strides[0], strides[1], strides[2]}};
}

FaceValues DirectSolver::face(int axis, int side, bool free) const {
  const AxisEnd& end = problem_.axes[axis].ends[side];
  const double* values = face_values_[axis][side].get();
  if (free && values != nullptr)
    values += end.strides.offset(problem_.axes[0].first, problem_.axes[1].first, problem_.axes[2].first);
  return {end.constant, values, end.strides};
}

RightSide DirectSolver::right_side(const ConstArrayView& f, double scale) const {
  RightSide right{strided(f, true), {}, {}, {}, min(problem_.source_weight * scale, 0x1p1023),
                  problem_.floating};
  for (int axis = 0; axis < 3; ++axis) {
    right.chains[axis] = inverse_->chain(axis);
    for (int side = 0; side < 2; ++side) {
      const AxisEnd& end = problem_.axes[axis].ends[side];
      right.faces[axis][side] = face(axis, side, true);
      right.face_weights[axis][side] = end.constant != 0 || !end.values.empty() ? end.weight * scale : 0;
    }
  }
  const auto& axes = problem_.axes;
  const Box sevenths[3] = {{1, 3, 5}, {3, 6, 2}, {6, 2, 4}};
  for (int i = 0; i < 3; ++i)
    right.probes[i] =
        right.f.strides.offset(axes[0].count * sevenths[i].z / 7, axes[1].count * sevenths[i].y / 7,
                               axes[2].count * sevenths[i].x / 7);
  return right;
}

template <class Pass>
void DirectSolver::visit_walls(Executor& executor, const ConstArrayView& items, const Pass& pass) const {
  const auto on_cpu = [&](Executor& e) {
    for (int axis = 0; axis < 3; ++axis) {
      const Box& box = walls_[axis].box;
      if (box.z > 0)
        cpu::map(e, {items.shape[0] * box.z, box.y, box.x}, OnWalls<Pass>{pass, axis, walls_[axis]});
    }
  };
  on_device(executor, on_cpu, [&](auto& e) {
    gpu::map(e, {1, items.shape[0], wall_nodes()}, OnAllWalls<Pass>{pass, {walls_[0], walls_[1], walls_[2]}});
  });
}

void DirectSolver::hold_walls(Executor& executor, const ArrayView& out, const Findings* findings) const {
  HoldNode pass{strided(out, false), {}, {}, {}, findings, not_a_number};
  bool is_first = true;
  for (int axis = 0; axis < 3; ++axis) {
    pass.last[axis] = problem_.axes[axis].points - 1;
    for (int side = 0; side < 2; ++side) {
      const AxisEnd& end = problem_.axes[axis].ends[side];
      pass.faces[axis][side] = face(axis, side, false);
      pass.divisors[axis][side] = end.holds_nodes ? end.a : 0;
      if (!end.holds_nodes) continue;
      const double own = end.values.empty() ? end.constant / end.a : not_a_number;
      pass.common = std::exchange(is_first, false) || own == pass.common ? own : not_a_number;
    }
  }
  visit_walls(executor, out, pass);
}

void DirectSolver::queue(Executor& executor, const ConstArrayView& f, const ArrayView& out, double scale,
                         double* memory, Findings* findings, Findings* reports) const {
  const SeparableInverse& inverse = *inverse_;
  const Index items = f.shape[0];
  const Index pairs = count_pairs(inverse.lines());
  auto* totals = reinterpret_cast<Complex<double>*>(memory + items * inverse.work_size());
  Sample sample = sample_;
  sample.right_sides = reinterpret_cast<double*>(totals + items * pairs);
  const RightSide right = right_side(f, scale);
  const ConstantMode constant = inverse.constant_mode(items, memory);

  std::optional<Executor::Stage> stage(std::in_place, executor, 0, 3);
  visit_walls(executor, f, CheckNode{strided(f, false), findings});
  inverse.forward(executor, {.items = items, .from = right.f, .totals = totals, .right = right}, memory);
  run_teams(
      executor, items,
      JudgeSource{right, constant, sample, totals, pairs, problem_.volume, problem_.face_magnitude * scale,
                  least_magnitude, out.dtype == DType::float32 ? greatest_in_float32 : greatest_magnitude,
                  strategy_.remove_mean ? infinity : tolerated_imbalance, wall_nodes() > 0, findings});
  stage.emplace(executor, 1, 3);
  inverse.solve_modes(executor, items, memory);
  if (problem_.floating) run_teams(executor, items, CentreSolution{constant});
  stage.emplace(executor, 2, 3);
  inverse.backward(executor,
                   {.items = items,
                    .to = strided(out, true),
                    .findings = findings,
                    .kept = kept_groups_.get(),
                    .factor = 1 / scale},
                   memory);
  hold_walls(executor, out, findings);
  run_teams(executor, items,
            MeasureResidual{{right.chains[0], right.chains[1], right.chains[2]},
                            inverse.rows(memory),
                            sample,
                            problem_.screening,
                            problem_.volume,
                            findings,
                            reports});
}

/// The source is multiplied by `scale`, and the potential divided by it.
std::vector<Findings> DirectSolver::attempt(Executor& executor, const ConstArrayView& f, const ArrayView& out,
                                            double scale) {
  // Small items go through each pass together, so that they fill the device.
  const Index items = f.shape[0];
  const Index busy = executor.on_gpu()        ? 1 << 23
                     : executor.threads() > 1 ? Index{executor.threads()} << 17
                                              : 1 << 15;
  const Index together = std::clamp<Index>(busy / memory_size(), 1, items);
  const Scratch<double> memory = together == 1 ? memory_ : executor.scratch<double>(together * memory_size());
  const Scratch<Findings> findings = executor.scratch<Findings>(items);
  if (wall_nodes() > 0) executor.fill_bytes(findings.get(), items, 0);
  // A kernel that writes to the host's memory is quicker than a copy after it.
  Scratch<Findings> reports = findings;
  on_device(
      executor, [](auto&) {},
      [&](auto& e) { reports = Scratch<Findings>(gpu::pinned(e.gpu(), items * Index{sizeof(Findings)})); });
  try {
    for (Index first = 0; first < items; first += together) {
      const Executor::Stage stage(executor, static_cast<double>(first) / static_cast<double>(together),
                                  static_cast<double>(ceil_div(items, together)));
      executor.report(0);
      const Index last = min(first + together, items);
      queue(executor, slice(f, 0, first, last), slice(out, 0, first, last), scale, memory.get(),
            findings.get() + first, reports.get() + first);
    }
  } catch (...) {
    // Another call may take the pinned memory at once.
    if (executor.on_gpu()) executor.gpu().wait();
    throw;
  }
  if (executor.on_gpu()) executor.gpu().wait();
  return {reports.get(), reports.get() + items};
}

/// Solves a refused item again, scaled by a power of two. Throws if its magnitude was not the only fault.
Findings DirectSolver::solve_rescaled(Executor& executor, const ConstArrayView& f, const ArrayView& out,
                                      Findings found) {
  check_finite(executor, "f", item_of(f, 0));
  const Executor::Scope scope(executor);
  const ArrayView wide = executor.temporary(out.shape, DType::float64);
  for (double scale = 1; !found.accepted;) {
    if (found.magnitude >= least_magnitude && found.magnitude <= greatest_magnitude)
      check_balanced(executor.operation(), found.imbalance);
    const double by = is_finite(found.magnitude) ? power_of_two(-exponent_of(found.magnitude)) : 0x1p-512;
    scale *= by;
    if (by == 1 || !(scale >= 0x1p-1023 && is_finite(scale)))
      check_fits(executor.operation(), infinity, out.dtype);
    found = attempt(executor, f, wide, scale)[0];
  }
  check_fits(executor.operation(), greatest_magnitude_in(executor, item_of(wide, 0)), out.dtype);
  executor.copy(wide, out);
  return found;
}

PoissonReport DirectSolver::report_of(const Findings& found) const {
  // Rounding errors are spread evenly over the modes, and the lowest mode magnifies its share.
  const double share =
      found.norm / square_root(problem_.volume * static_cast<double>(problem_.free_points()));
  const double magnified = share == 0 ? 0 : share / problem_.least_eigenvalue / found.peak;
  const double error = 8 * found.backward_error + 0x1p-50 * magnified;
  const double residual = found.residual == 0 ? 0 : found.residual / found.norm;
  const bool is_reached = residual <= strategy_.tol && error <= error_per_tol * strategy_.tol;
  const bool at_floor = !is_reached && found.backward_error <= error_at_floor && error <= greatest_error;
  return {is_reached || at_floor, 1, residual, at_floor, found.imbalance, error};
}

void DirectSolver::solve_items(Executor& executor, const ConstArrayView& given_f,
                               const std::optional<ConstArrayView>& /*initial*/, const ArrayView& potential,
                               PoissonReport& worst) {
  check_fits(executor.operation(), problem_.greatest_held, potential.dtype);
  const Executor::Scope scope(executor);
  const ConstArrayView f = executor.input(given_f);
  const ArrayView out = executor.output(potential);
  if (!inverse_) {
    for (Index item = 0; item < f.shape[0]; ++item) check_finite(executor, "f", item_of(f, item));
    hold_walls(executor, out, nullptr);
    return executor.finish();
  }
  std::vector<Findings> findings = attempt(executor, f, out, 1);
  for (Index item = 0; item < f.shape[0]; ++item) {
    Findings& found = findings[item];
    if (!found.accepted) {
      found = solve_rescaled(executor, slice(f, 0, item, item + 1), slice(out, 0, item, item + 1), found);
    } else if (!(found.peak < (out.dtype == DType::float32 ? 0x1p100 : 0x1p900))) {
      // A weak sink has raised the potential far above its source, and everywhere alike.
      const double peak = greatest_magnitude_in(executor, item_of(out, item));
      check_fits(executor.operation(), is_finite(found.peak) ? min(peak, 0x1p1000) : found.peak, out.dtype);
    }
    include(worst, report_of(found));
  }
  executor.finish();
}

}  // namespace

std::unique_ptr<Solver> make_direct_solver(Executor& executor, Separation problem, const Strategy& strategy) {
  return std::make_unique<DirectSolver>(executor, std::move(problem), strategy);
}

}  // namespace twinkern::jobs::poisson
