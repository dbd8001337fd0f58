#include "poisson/problem.hpp"

#include "base/errors.hpp"
#include "poisson/arguments.hpp"

namespace twinkern::jobs::poisson {
namespace {

/// Beyond this, rounding in the float32 cycles can keep an island of high permittivity from settling.
constexpr double greatest_contrast = 1e11;

Maxima<3> extremes_of(Executor& executor, const ConstArrayView& view) {
  return find_maxima(executor, as_box(view.shape, 1), Extremes{given(view)});
}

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

Box as_box(const Shape& values, Index absent) {
  const std::size_t rank = values.size();
  return {rank > 1 ? values.front() : absent, rank > 2 ? values[1] : absent, values.back()};
}

Given given(const ConstArrayView& view) { return {view.data, view.dtype, as_box(view.strides, 0)}; }

double check_finite(Executor& executor, const char* argument, const ConstArrayView& view) {
  const auto largest = bit_cast<double>(extremes_of(executor, view).keys[0]);
  if (!is_finite(largest))
    bad_value(executor.operation(), argument, " holds ", largest, "; it must be finite");
  return largest;
}

Problem::Problem(Executor& executor, const Shape& shape, const PoissonOptions& options)
    : shape_(shape),
      memory_(executor.memory()),
      axes_(make_axes(shape, options)),
      equations_{lattice_of(axes_), {}, nullptr, nullptr},
      totals_(executor, lattice(), options.permittivity.array || options.fixed ? most_sums : 2),
      iterate_(executor.scratch<double>(lattice().size())) {
  const Executor::Stage preparing(executor);
  const double finest = std::ranges::min(options.spacing);
  source_weight_ = normalise(axes_) * finest * finest;
  upload_axes(executor);
  take_faces(executor, options);
  take_medium(executor, options);
  if (!(source_weight_ > 0x1p-1000 && source_weight_ < 0x1p1000)) {
    bad_value(executor.operation(), "spacing squared over permittivity is ", source_weight_,
              ", at the edge of float64; use other units");
  }
}

Problem::Problem(Executor& executor, const Problem& other) : Problem(other) {
  const Executor::Stage preparing(executor);
  memory_ = executor.memory();
  totals_ = Totals(executor, lattice(), varying() ? most_sums : 2);
  source_ = {};
  const auto move = [&](Scratch<double>& values, Index count) {
    const Scratch<double> old = values;
    if (old.get() == nullptr) return old.get();
    values = executor.scratch<double>(count);
    executor.copy({old.get(), {count}, other.memory_}, {values.get(), {count}, memory_});
    return values.get();
  };
  move(iterate_, lattice().size());
  equations_.resistivity = move(resistivity_, lattice().size());
  for (int axis = 0; axis < 3; ++axis) {
    for (int side = 0; side < 2; ++side)
      faces_.at[axis][side].values = move(face_values_[axis][side], lattice().points() / lattice().n[axis]);
  }
  upload_axes(executor);
}

void Problem::upload_axes(Executor& executor) {
  std::vector<AxisPoint> points;
  for (int axis = 0; axis < 3; ++axis) {
    points.insert(points.end(), axes_[axis].points, axes_[axis].points + slots);
    equations_.coupling[axis] = axes_[axis].coupling;
  }
  points_ = executor.upload(points);
  equations_.points = points_.get();
}

void Problem::take_faces(Executor& executor, const PoissonOptions& options) {
  faces_.on_nodes = options.grid == PoissonGrid::node;
  faces_.spacing[1] = 1;
  for (int i = 0; i < rank(); ++i) {
    const int axis = i * axis_step(rank());
    faces_.spacing[axis] = spacing_of(options, i);
    for (int side = 0; side < 2; ++side) {
      const auto& [kind, values] = face_of(options, i, side);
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

void Problem::take_medium(Executor& executor, const PoissonOptions& options) {
  const char* operation = executor.operation();
  PlaceElectrodes pass{lattice(), faces_, {}, {}, options.permittivity.constant, nullptr, iterate()};
  Staged permittivity;
  Staged fixed;
  if (options.permittivity.array) {
    permittivity = executor.stage(*options.permittivity.array);
    const Maxima<3> found = extremes_of(executor, permittivity.view);
    const auto greatest = bit_cast<double>(found.keys[0]);
    const double least = Extremes::least(found.keys[2]);
    if (!is_finite(greatest) || least <= 0) {
      bad_value(operation, "permittivity holds ", is_finite(greatest) ? least : greatest,
                "; it must be positive and finite");
    }
    if (greatest / least > greatest_contrast) {
      bad_value(operation, "permittivity runs from ", least, " to ", greatest, "; the limit is a ratio of ",
                greatest_contrast, ". Make conductors fixed instead");
    }
    pass.permittivity = given(permittivity.view);
    pass.greatest_permittivity = greatest;
  }
  source_weight_ /= pass.greatest_permittivity;
  if (options.fixed) {
    fixed = executor.stage(*options.fixed);
    if (!is_finite(bit_cast<double>(extremes_of(executor, fixed.view).keys[1])))
      bad_value(operation, "fixed holds inf; it must be finite at electrodes and NaN elsewhere");
    pass.fixed = given(fixed.view);
  } else if (!options.permittivity.array) {
    return;
  }
  resistivity_ = executor.scratch<double>(lattice().size());
  equations_.resistivity = pass.resistivity = resistivity_.get();
  floating_ = totals_.of(executor, pass)[0] == 0 && floating_;
}

ArrayView Problem::view_of(double* values) const {
  const Box strides = lattice().strides();
  return {values, shape_, rank() == 2 ? Shape{strides.z, 1} : Shape{strides.z, strides.y, 1}, memory_};
}

double Problem::unit_charge() const {
  return faces_.spacing[0] / source_weight_ * faces_.spacing[1] * faces_.spacing[2];
}

double Problem::set_source(Executor& executor, const ConstArrayView& f) {
  ConstArrayView read = f;
  if (!executor.holds(f) || (f.dtype != DType::float32 && f.dtype != DType::float64)) {
    executor.copy(f, view_of(source_.get()));
    read = view_of(source_.get());
  }
  const double drive = with_precision(read.dtype, [&]<class F>(F) {
    return with_kind([&](auto dimensions, auto varies) {
      const Assemble<F, dimensions, varies> pass{
          equations_,          faces_,        source_weight_, static_cast<const F*>(read.data),
          given(read).strides, source_.get(), iterate()};
      return totals_.of(executor, pass)[0];
    });
  });
  if (is_finite(drive)) return drive;
  check_finite(executor, "f", executor.stage(f).view);
  bad_value(executor.operation(), "the potential overflows; use smaller units");
}

double Problem::set_guess(Executor& executor, const ConstArrayView& guess) {
  const Staged staged = executor.stage(guess);
  const double largest = check_finite(executor, "initial", staged.view);
  visit(executor, lattice(), TakeGuess{equations_, given(staged.view), iterate()});
  return largest;
}

/// In two steps, because the first leaves a mean that is small only beside what it removed.
double Problem::remove_mean(Executor& executor, double* values) const {
  double volume = 1;
  for (const GridAxis& axis : axes_) volume *= static_cast<double>(axis.n) - 2 * (1 - axis.at(0).volume);
  const double total = totals_.of(executor, Shift{equations_, 0, values})[0];
  const double left = totals_.of(executor, Shift{equations_, total / volume, values})[0];
  totals_.ignoring(executor, Shift{equations_, left / volume, values});
  return total;
}

template <class T>
Norms Problem::find_residual(Executor& executor, T* residual, Scale scale, bool measured) const {
  Totals::Sums sums{};
  with_kind([&](auto dimensions, auto varies) {
    const Residual<T, dimensions, varies> pass{equations_, scale.down, source_.get(), iterate(), residual};
    if (!measured) return totals_.ignoring(executor, pass);
    sums = totals_.of(executor, pass);
  });
  return {square_root(sums[0]) * scale.up, square_root(sums[1]) * 0x1p-52 * scale.up};
}

template <class T>
double Problem::correct(Executor& executor, const T* correction, Scale scale, bool measured) const {
  return totals_.ratio(executor, Correct<T>{scale.down, scale.up, correction, iterate()}, measured);
}

template Norms Problem::find_residual(Executor&, float*, Scale, bool) const;
template Norms Problem::find_residual(Executor&, double*, Scale, bool) const;
template double Problem::correct(Executor&, const float*, Scale, bool) const;
template double Problem::correct(Executor&, const double*, Scale, bool) const;

}  // namespace twinkern::jobs::poisson
