/// A problem on the device of a call: its equations, and the iterate in float64.
#pragma once

#include "poisson/assembly.hpp"

namespace twinkern::jobs::poisson {

/// The power of two that brings a size to about 1, so that no units overflow float32 or a sum of squares.
struct Scale {
  explicit Scale(double size) {
    const int exponent = std::clamp(exponent_of(size), -1022, 1022);
    down = power_of_two(-exponent);
    up = power_of_two(exponent);
  }

  double down, up;
};

/// L2 norms over the free points.
struct Norms {
  double residual;
  double floor;  ///< Rounding the iterate to float64 leaves a residual of about a third of this.
};

/// An array's shape or strides on the axes z, y and x.
Box as_box(const Shape& values, Index absent);
/// The array must be on the executor's device.
Given given(const ConstArrayView& view);

/// Returns the greatest magnitude.
double check_finite(Executor& executor, const char* argument, const ConstArrayView& view);

class Problem {
 public:
  /// The shapes and the options' numbers are checked already. This checks the values in their arrays.
  Problem(Executor& executor, const Shape& shape, const PoissonOptions& options);
  /// The same problem on another device.
  Problem(Executor& executor, const Problem& other);

  int rank() const { return static_cast<int>(shape_.size()); }
  Memory memory() const { return memory_; }
  const GridAxes& axes() const { return axes_; }
  const Equations& equations() const { return equations_; }
  const Lattice& lattice() const { return equations_.lattice; }
  const Faces& faces() const { return faces_; }
  bool varying() const { return equations_.resistivity != nullptr; }
  /// Whether no potential is prescribed anywhere, so that a solution is unique only up to a constant.
  bool floating() const { return floating_; }
  /// The charge that a source of 1 at one point of the scaled equations stands for.
  double unit_charge() const;
  double* iterate() const { return iterate_.get(); }
  ArrayView iterate_view() const { return view_of(iterate()); }
  Totals& totals() { return totals_; }

  /// Allocates what only solving needs.
  void reserve_source(Executor& executor) { source_ = executor.scratch<double>(lattice().size()); }
  /// Also resets the iterate to a zero guess. Returns the sum of the magnitudes of all that drives it.
  double set_source(Executor& executor, const ConstArrayView& f);
  /// Returns the sum that it had.
  double balance_source(Executor& executor) { return remove_mean(executor, source_.get()); }
  /// Returns its greatest magnitude.
  double set_guess(Executor& executor, const ConstArrayView& guess);
  void centre_iterate(Executor& executor) { remove_mean(executor, iterate()); }

  /// Waits for the device only if `measured`.
  template <class T>
  Norms find_residual(Executor& executor, T* residual, Scale scale, bool measured) const;
  /// If `measured`, returns the correction's norm over that of the iterate.
  template <class T>
  double correct(Executor& executor, const T* correction, Scale scale, bool measured) const;

 private:
  /// Calls `f(rank, varying)` with constants.
  template <class F>
  auto with_kind(const F& f) const {
    return with_rank(rank(), [&](auto dimensions) {
      return with_flag(varying(), [&](auto varies) { return f(dimensions, varies); });
    });
  }

  void take_faces(Executor& executor, const PoissonOptions& options);
  void take_medium(Executor& executor, const PoissonOptions& options);
  void upload_axes(Executor& executor);
  double remove_mean(Executor& executor, double* values) const;
  ArrayView view_of(double* values) const;

  Shape shape_;
  Memory memory_;
  GridAxes axes_;
  Equations equations_;
  Faces faces_{};
  double source_weight_ = 0;
  bool floating_ = true;
  Totals totals_;
  Scratch<AxisPoint> points_;
  Scratch<double> face_values_[3][2], resistivity_, iterate_, source_;
};

}  // namespace twinkern::jobs::poisson
