/// The inverse of a separable operator: transforms along all axes but one, and tridiagonal systems along that
/// one (Hockney, J. ACM 12, 1965). With several open axes, a convolution takes the place of those systems.
///
/// The work array is float64. Its planes lie along the line axis, and its rows along the last axis.
#pragma once

#include "poisson/direct/basis.hpp"
#include "poisson/direct/checks.hpp"
#include "poisson/direct/green.hpp"
#include "poisson/direct/tridiagonal.hpp"

namespace twinkern::jobs::poisson {

class SeparableInverse {
 public:
  /// The problem has free points, and must outlive this.
  SeparableInverse(Executor& executor, const Separation& problem);

  /// The number of rows. They are numbered through the problem's first two axes.
  Index lines() const { return problem_.axes[0].count * problem_.axes[1].count; }
  Chain chain(int axis) const;

  /// The doubles that each item needs.
  Index work_size() const { return grid_size() + max(rings_size(), problem_.floating ? planes_ : 0); }
  /// The work array's rows, on the problem's axes.
  Strided rows(double* work) const;
  ConstantMode constant_mode(Index items, double* work) const;

  /// `pass` names the items, where to read them, and how to assemble them.
  void forward(Executor& executor, LinePass pass, double* work) const;
  void solve_modes(Executor& executor, Index items, double* work) const;
  /// `pass` names the items and where to write them.
  void backward(Executor& executor, LinePass pass, double* work) const;

 private:
  const SeparateAxis& line_axis() const { return problem_.axes[problem_.line_axis]; }
  const SeparateAxis& middle_axis() const { return problem_.axes[1 - problem_.line_axis]; }
  Index grid_size() const { return planes_ * plane_stride_; }
  Index modes() const { return middle_modes_ * pitch_; }
  Index rings_size() const;

  void tabulate_modes(Executor& executor);
  void transform_middle(Executor& executor, Index items, double* work, const PlannedTransform& planned) const;
  template <class Ring>
  void solve_ring_on_cpu(Executor& executor, Index items, const Ring& ring, double* free) const;
  template <class Ring>
  void solve_ring_on_gpu(Executor& executor, Index items, const Ring& ring) const;

  const Separation& problem_;
  Index planes_, middle_modes_, pitch_, plane_stride_;
  bool on_gpu_;
  Scratch<ChainNode> nodes_;  ///< Of each axis in turn.
  Basis of_rows_, of_middle_, of_lines_;
  Scratch<double> mode_tables_;  ///< The eigenvalues, and the sinks at each end of the line axis.
  GreensFunction green_;
};

}  // namespace twinkern::jobs::poisson
