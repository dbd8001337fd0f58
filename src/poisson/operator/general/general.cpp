#include "poisson/operator/general/general.hpp"

#include <span>

#include "base/errors.hpp"

namespace twinkern::jobs::poisson {
namespace {

/// The widest span of coefficients that float32 cycles can hold, with room for the corrections.
constexpr double greatest_span = 1e30;

Shape shape_of(const Lattice& lattice, int rank) {
  return rank == 2 ? Shape{lattice.n[0], lattice.n[2]} : Shape{lattice.n[0], lattice.n[1], lattice.n[2]};
}

/// A power of two that brings every coefficient to about 1 or under.
double scale_of(const char* operation, const StagedMedium& staged, int rank) {
  double widest = 1, narrowest = 1, steepest = 0, gentlest = infinity;
  for (int axis = 0; axis < 3; axis += axis_step(rank)) {
    const auto& intervals = staged.metrics[axis].intervals;
    const auto [least, greatest] = std::ranges::minmax(intervals, {}, &Interval::width);
    widest *= greatest.width;
    narrowest *= least.width;
  }
  for (int axis = 0; axis < 3; axis += axis_step(rank)) {
    const auto& intervals = staged.metrics[axis].intervals;
    const auto [least, greatest] = std::ranges::minmax(intervals, {}, &Interval::width);
    for (const Interval& each : intervals) {
      const double per_length = each.high_area / (each.below + each.above);
      steepest = max(steepest, per_length * (widest / greatest.width));
      gentlest = min(gentlest, per_length * (narrowest / least.width));
    }
  }
  const double largest = max(steepest * staged.range.greatest, widest * staged.greatest_screening);
  if (largest == 0) return 1;
  if (!(largest > 0x1p-900 && largest < 0x1p900))
    bad_value(operation, "the coefficients reach ", largest, ", at the edge of float64; use other units");
  if (const double span = largest / (gentlest * staged.range.least); span > greatest_span) {
    bad_value(operation, "the spacings, permittivity and screening together span a ratio of ", span,
              "; the limit is ", greatest_span);
  }
  return Scale(largest).down;
}

/// Of the points that no wall holds, or 0 if they differ.
double common_volume(const StagedMedium& staged) {
  double volume = 1;
  for (int axis = 0; axis < 3; ++axis) {
    const auto& intervals = staged.metrics[axis].intervals;
    const auto held = [&](int side) {
      return staged.medium.on_nodes && !staged.medium.periodic[axis] && staged.medium.walls[axis][side].b == 0
                 ? 1
                 : 0;
    };
    const std::span free(intervals.begin() + held(0), intervals.end() - held(1));
    if (free.empty()) return 0;
    const auto [least, greatest] = std::ranges::minmax(free, {}, &Interval::width);
    volume *= least.width == greatest.width ? least.width : 0;
  }
  return volume;
}

}  // namespace

GeneralOperator::GeneralOperator(Executor& executor, int rank, const StagedMedium& staged)
    : Operator(executor, shape_of(staged.medium.lattice, rank), most_sums),
      window_(staged.medium.window),
      coefficients_(executor.scratch<float>(floats())),
      inflow_(executor.scratch<double>(lattice().size())) {
  const Executor::Stage preparing(executor);
  lattice_.has_plain_rows = !staged.medium.periodic[2];
  stencil_.lattice = lattice();
  std::ranges::copy(staged.medium.periodic, stencil_.periodic);
  std::ranges::copy(staged.intervals, intervals_);
  volumes_.scale = scale_of(executor.operation(), staged, rank);
  range_ = staged.range;
  source_weight_ = volumes_.scale * common_volume(staged);
  point_to_arrays();
  // The padding after each row is linked to nothing.
  executor.fill_bytes(coefficients_.get(), floats(), 0);
  executor.fill_bytes(iterate(), lattice().size(), 0);
  totals_ = Totals(executor, lattice(), most_sums);
  const double sinks =
      totals_.of(executor, StoreStencil{staged.medium, volumes_.scale, stencil_, iterate()})[0];
  floating_ = sinks == 0 || staged.range.has_zeros;
  if (floating_) islands_ = Islands(executor, stencil_);
}

void GeneralOperator::point_to_arrays() {
  float* next = coefficients_.get();
  const auto take = [&] {
    next += 2 * lattice().size();
    return SplitArray{next - 2 * lattice().size(), next - lattice().size()};
  };
  stencil_.sink = take();
  for (int axis = 0; axis < 3; axis += axis_step(rank())) stencil_.links[axis] = take();
  for (int axis = 0; axis < 3; ++axis) volumes_.intervals[axis] = intervals_[axis].get();
  stencil_.inflow = inflow_.get();
}

ArrayView GeneralOperator::potential() const {
  ArrayView view = whole_potential();
  for (int i = 0; i < rank(); ++i) {
    const int axis = i * axis_step(rank());
    view = slice(view, i, window_.first[axis], window_.first[axis] + window_.count[axis]);
  }
  return view;
}

std::unique_ptr<Operator> GeneralOperator::moved_to(Executor& executor) const {
  const Executor::Stage preparing(executor);
  auto moved = std::make_unique<GeneralOperator>(*this);
  moved->move_to(executor, most_sums);
  move_array(executor, memory_, moved->coefficients_, floats());
  move_array(executor, memory_, moved->inflow_, lattice().size());
  for (int axis = 0; axis < 3; ++axis)
    move_array(executor, memory_, moved->intervals_[axis], lattice().n[axis]);
  moved->point_to_arrays();
  move_array(executor, memory_, moved->islands_.members, islands_.member_count);
  move_array(executor, memory_, moved->islands_.first_stretch, islands_.count + 1);
  move_array(executor, memory_, moved->islands_.stretches, islands_.stretch_count);
  return moved;
}

std::unique_ptr<Levels> GeneralOperator::coarsen(Executor& executor) {
  return make_aggregated_levels(executor, *this);
}

double GeneralOperator::set_source(Executor& executor, const ConstArrayView& f) {
  const Staged staged = executor.stage(f);
  const Totals::Sums sums = with_level<float>([&]<class Level>(const Level& level) {
    return totals_.of(executor, StoreSource<Level::rank>{level, window_, volumes_, given(staged.view),
                                                         source_.get(), iterate()});
  });
  has_stranded_source_ = sums[1] > 0;
  if (is_finite(sums[0])) return sums[0];
  check_finite(executor, "f", staged.view);
  bad_value(executor.operation(), "the potential overflows; use smaller units");
}

double GeneralOperator::balance_source(Executor& executor, double /*source_scale*/) {
  return max(islands_.balance(executor, stencil_, volumes_, source_.get()), has_stranded_source_ ? 1.0 : 0.0);
}

void GeneralOperator::set_guess(Executor& executor, const ConstArrayView& guess) {
  with_level<float>([&]<class Level>(const Level& level) {
    visit(executor, lattice(), StoreGuess<Level::rank>{level, window_, given(guess), iterate()});
  });
}

void GeneralOperator::centre_iterate(Executor& executor) {
  islands_.centre(executor, stencil_, volumes_, iterate());
}

template <class T>
Norms GeneralOperator::residual_in(Executor& executor, T* residual, Scale scale, bool /*measured*/) const {
  return with_level<double>([&]<class Level>(const Level& level) {
    const GeneralResidual<T, Level::rank> pass{level, scale.down, source_.get(), iterate(), residual};
    return norms_of(totals_.of(executor, pass), scale);
  });
}

Norms GeneralOperator::find_residual(Executor& executor, float* residual, Scale scale, bool measured) const {
  return residual_in(executor, residual, scale, measured);
}

Norms GeneralOperator::find_residual(Executor& executor, double* residual, Scale scale, bool measured) const {
  return residual_in(executor, residual, scale, measured);
}

void GeneralOperator::smooth(Executor& executor, const float* source, const std::vector<float>& weights,
                             Buffers<float>& correction) const {
  relax_stored(executor, stencil_, source, weights, correction, Start::current);
}

void GeneralOperator::smooth(Executor& executor, const double* source, const std::vector<double>& weights,
                             Buffers<double>& correction) const {
  with_level<double>([&](const auto& level) { relax(executor, level, source, weights, correction); });
}

const double* GeneralOperator::products(Executor& executor, const float* z, const float* p,
                                        const float* r) const {
  return products_of_stored(executor, stencil_, totals_, z, p, r);
}

void relax_stored(Executor& executor, const GeneralStencil& stencil, const float* source,
                  const std::vector<float>& weights, Buffers<float>& buffers, Start start) {
  with_rank(stencil.rank(), [&](auto rank) {
    relax(executor, GeneralLevel<float, rank>{stencil}, source, weights, buffers, start);
  });
}

const double* products_of_stored(Executor& executor, const GeneralStencil& stencil, const Totals& totals,
                                 const float* z, const float* p, const float* r) {
  return with_rank(stencil.rank(), [&](auto rank) {
    return totals.leaving(executor, Products<GeneralLevel<float, rank>>{{stencil}, z, p, r});
  });
}

}  // namespace twinkern::jobs::poisson
