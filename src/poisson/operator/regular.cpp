#include "poisson/operator/regular.hpp"

#include "base/errors.hpp"
#include "poisson/arguments.hpp"
#include "poisson/operator/constant/sweeps.hpp"
#include "poisson/operator/varying/cycle.hpp"

namespace twinkern::jobs::poisson {
namespace {

GridAxes make_axes(const Shape& shape, const PoissonOptions& options) {
  const int rank = static_cast<int>(shape.size());
  const double finest = std::ranges::min(options.spacing);
  GridAxes axes;
  for (int i = 0; i < rank; ++i) {
    GridAxis& axis = axes[Index{i} * axis_step(rank)];
    axis = make_axis(shape[i], options.grid, face_of(options, i, 0).kind, face_of(options, i, 1).kind);
    const double ratio = finest / spacing_of(options, i);
    axis.coupling = ratio * ratio;
  }
  return axes;
}

}  // namespace

RegularOperator::RegularOperator(Executor& executor, const Shape& shape, const PoissonOptions& options,
                                 const PermittivityRange& range)
    : Operator(executor, shape, options.permittivity.array || options.fixed ? most_sums : 2),
      axes_(make_axes(shape, options)),
      equations_{lattice(), {}, nullptr, nullptr} {
  const Executor::Stage preparing(executor);
  const double finest = std::ranges::min(options.spacing);
  source_weight_ = normalise(axes_) * finest * finest;
  upload_axes(executor);
  take_faces(executor, options);
  range_ = range;
  take_medium(executor, options, range.greatest);
  check_source_weight(executor.operation(), source_weight_);
}

std::unique_ptr<Operator> RegularOperator::moved_to(Executor& executor) const {
  const Executor::Stage preparing(executor);
  auto moved = std::make_unique<RegularOperator>(*this);
  moved->move_to(executor, is_uniform() ? 2 : most_sums);
  moved->equations_.resistivity = move_array(executor, memory_, moved->resistivity_, lattice().size());
  for (int axis = 0; axis < 3; ++axis) {
    for (int side = 0; side < 2; ++side) {
      moved->faces_.at[axis][side].values = move_array(executor, memory_, moved->face_values_[axis][side],
                                                       lattice().points() / lattice().n[axis]);
    }
  }
  moved->stored_.reset();
  moved->upload_axes(executor);
  return moved;
}

std::unique_ptr<Levels> RegularOperator::coarsen(Executor& executor) {
  return is_uniform() ? make_constant_levels(executor, *this) : make_varying_levels(executor, *this);
}

void RegularOperator::upload_axes(Executor& executor) {
  std::vector<AxisPoint> points;
  for (int axis = 0; axis < 3; ++axis) {
    points.insert(points.end(), axes_[axis].points, axes_[axis].points + slots);
    equations_.coupling[axis] = axes_[axis].coupling;
  }
  points_ = executor.upload(points);
  equations_.points = points_.get();
}

void RegularOperator::take_faces(Executor& executor, const PoissonOptions& options) {
  faces_.on_nodes = options.grid == PoissonGrid::node;
  faces_.spacing[1] = 1;
  for (int i = 0; i < rank(); ++i) {
    const int axis = i * axis_step(rank());
    faces_.spacing[axis] = spacing_of(options, i);
    for (int side = 0; side < 2; ++side) {
      const auto& [kind, values, a, b] = face_of(options, i, side);
      floating_ = floating_ && kind != Boundary::Kind::dirichlet;
      Scratch<double>& kept = face_values_[axis][side];
      if (values.array) {
        kept = executor.scratch<double>(values.array->size());
        const ArrayView view(kept.get(), values.array->shape, memory_);
        executor.copy(*values.array, view);
        check_finite(executor, ("boundary, on " + name_of_face(i, side) + ",").c_str(), view);
      }
      faces_.at[axis][side] = {kind, values.constant, kept.get()};
    }
  }
}

void RegularOperator::take_medium(Executor& executor, const PoissonOptions& options, double greatest) {
  source_weight_ /= greatest;
  if (!options.permittivity.array && !options.fixed) return;
  const auto read = [](const std::optional<ConstArrayView>& view) { return view ? given(*view) : Given{}; };
  PlaceElectrodes pass{lattice(), faces_,   read(options.permittivity.array), read(options.fixed), greatest,
                       nullptr,   iterate()};
  resistivity_ = executor.scratch<double>(lattice().size());
  equations_.resistivity = pass.resistivity = resistivity_.get();
  floating_ = totals_.of(executor, pass)[0] == 0 && floating_;
}

double RegularOperator::set_source(Executor& executor, const ConstArrayView& f) {
  ConstArrayView read = f;
  if (!executor.holds(f) || (f.dtype != DType::float32 && f.dtype != DType::float64)) {
    executor.copy(f, view_of(source_.get()));
    read = view_of(source_.get());
  }
  const double source_scale = with_precision(read.dtype, [&]<class F>(F) {
    return with_kind([&](auto dimensions, auto varies) {
      const Assemble<F, dimensions, varies> pass{
          equations_,          faces_,        source_weight_, static_cast<const F*>(read.data),
          given(read).strides, source_.get(), iterate()};
      return totals_.of(executor, pass)[0];
    });
  });
  if (is_finite(source_scale)) return source_scale;
  check_finite(executor, "f", executor.stage(f).view);
  bad_value(executor.operation(), "the potential overflows; use smaller units");
}

void RegularOperator::set_guess(Executor& executor, const ConstArrayView& guess) {
  visit(executor, lattice(), TakeGuess{equations_, given(guess), iterate()});
}

/// A second subtraction removes the rounding error of the first.
double RegularOperator::remove_mean(Executor& executor, double* values) const {
  double volume = 1;
  for (const GridAxis& axis : axes_) volume *= static_cast<double>(axis.n) - 2 * (1 - axis.at(0).volume);
  const double total = totals_.of(executor, Shift{equations_, 0, values})[0];
  const double left = totals_.of(executor, Shift{equations_, total / volume, values})[0];
  totals_.ignoring(executor, Shift{equations_, left / volume, values});
  return total;
}

template <class T>
Norms RegularOperator::residual_in(Executor& executor, T* residual, Scale scale, bool measured) const {
  Totals::Sums sums{};
  with_kind([&](auto dimensions, auto varies) {
    const Residual<T, dimensions, varies> pass{
        equations_, scale.down, source_.get(),
        iterate(),  residual,   stored_ && std::is_same_v<T, float> ? 0.0 : 1.0};
    if (!measured) return totals_.ignoring(executor, pass);
    sums = totals_.of(executor, pass);
  });
  return norms_of(sums, scale);
}

template <class T>
void RegularOperator::smooth_in(Executor& executor, const T* source, const std::vector<T>& weights,
                                Buffers<T>& correction) const {
  if (is_uniform()) {
    const auto tables = executor.upload(std::vector{sweep_tables<T>(axes_)});
    return sweep(executor, uniform_level(axes_, rank(), tables.get()), source, weights, correction);
  }
  with_rank(rank(), [&](auto dimensions) {
    relax(executor, FinestLevel<T, dimensions>{equations_}, source, weights, correction);
  });
}

Norms RegularOperator::find_residual(Executor& executor, float* residual, Scale scale, bool measured) const {
  return residual_in(executor, residual, scale, measured);
}

void RegularOperator::smooth(Executor& executor, const float* source, const std::vector<float>& weights,
                             Buffers<float>& correction) const {
  smooth_in(executor, source, weights, correction);
}

Norms RegularOperator::find_residual(Executor& executor, double* residual, Scale scale, bool measured) const {
  return residual_in(executor, residual, scale, measured);
}

void RegularOperator::smooth(Executor& executor, const double* source, const std::vector<double>& weights,
                             Buffers<double>& correction) const {
  smooth_in(executor, source, weights, correction);
}

const double* RegularOperator::products(Executor& executor, const float* z, const float* p,
                                        const float* r) const {
  if (stored_) return products_of_stored(executor, *stored_, totals_, z, p, r);
  return with_rank(rank(), [&](auto dimensions) {
    return totals_.leaving(executor, Products<FinestLevel<float, dimensions>>{{equations_}, z, p, r});
  });
}

}  // namespace twinkern::jobs::poisson
