/// What the solvers know of a problem: its equations on the caller's grid, and the coarser levels under them.
#pragma once

#include <memory>

#include "poisson/grid/buffers.hpp"
#include "poisson/grid/visit.hpp"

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

/// The least permittivity that is not zero and the greatest, outside electrodes.
struct PermittivityRange {
  double least, greatest;
  bool has_zeros;
};

/// L2 norms over the free points.
struct Norms {
  double residual;
  double floor;  ///< Rounding the iterate to float64 leaves a residual of about a third of this.
};

/// Where the last sweeps of a cycle may add their correction, times `unscale`, instead of storing it.
struct Update {
  double* iterate;
  double unscale;
  bool done = false;
};

/// The levels of a multigrid cycle, in float32. Each has a source and a correction, and 0 is the finest.
class Levels {
 public:
  Levels() = default;
  Levels(const Levels&) = delete;
  Levels& operator=(const Levels&) = delete;
  virtual ~Levels() = default;

  virtual float* source() = 0;
  virtual const float* correction() const = 0;
  /// Whether a cycle is symmetric and meant to precondition conjugate gradients, rather than to be repeated.
  virtual bool is_preconditioner() const = 0;
  /// Given how many steps of conjugate gradients have converged slowly, a cycle may work harder.
  virtual void adapt(int /*slow_steps*/) {}

  /// Finds the correction without a cycle if the level is small enough, and returns whether it did.
  virtual bool solve_outright(Executor& executor, std::size_t level) = 0;
  /// Starts the correction from zero.
  virtual void presmooth(Executor& executor, std::size_t level) = 0;
  /// 1 in a V-cycle and 2 in a W-cycle.
  virtual int coarse_corrections(std::size_t /*level*/) const { return 1; }
  /// Makes the next level's source from this one's residual.
  virtual void restrict_residual(Executor& executor, std::size_t level) = 0;
  /// Adds the next level's correction to this one's, and sweeps. `update` may be null.
  virtual void prolong_and_smooth(Executor& executor, std::size_t level, Update* update) = 0;
};

/// The equations A u = b on the device of a call, with the iterate u in float64.
class Operator {
 public:
  Operator& operator=(const Operator&) = delete;
  virtual ~Operator() = default;

  int rank() const { return static_cast<int>(shape_.size()); }
  Memory memory() const { return memory_; }
  const Lattice& lattice() const { return lattice_; }
  double* iterate() const { return iterate_.get(); }
  Totals& totals() { return totals_; }
  /// The part of the iterate that is the caller's grid.
  virtual ArrayView potential() const { return view_of(iterate()); }
  /// Whether some points have no potential prescribed among them, which leaves a constant free.
  bool floating() const { return floating_; }
  /// Whether every free point's equation has a diagonal of about 1.
  virtual bool is_uniform() const = 0;
  const PermittivityRange& permittivity_range() const { return range_; }
  /// What f is multiplied by in the equations, or 0 if that is not the same at every free point.
  double source_weight() const { return source_weight_; }
  /// An array on the lattice.
  template <class T>
  ArrayView view_of(T* values) const {
    const Box strides = lattice().strides();
    return {values, shape_, rank() == 2 ? Shape{strides.z, 1} : Shape{strides.z, strides.y, 1}, memory_};
  }

  /// The same equations on another device.
  virtual std::unique_ptr<Operator> moved_to(Executor& executor) const = 0;
  /// The operator must outlive them.
  virtual std::unique_ptr<Levels> coarsen(Executor& executor) = 0;

  /// Allocates what only solving needs.
  void reserve_source(Executor& executor) { source_ = executor.scratch<double>(lattice().size()); }
  /// Also resets the iterate to a zero guess. Returns the sum of the magnitudes of all that drives it.
  virtual double set_source(Executor& executor, const ConstArrayView& f) = 0;
  /// Projects a floating problem's source onto the range of A, and returns the fraction that it removed.
  virtual double balance_source(Executor& executor, double source_scale) = 0;
  /// Copies a guess, which is on this device, to the free points.
  virtual void set_guess(Executor& executor, const ConstArrayView& guess) = 0;
  /// Gives floating points a mean of zero.
  virtual void centre_iterate(Executor& executor) = 0;

  /// Stores (b - A u) times the scale. Waits for the device, and returns the norms, only if `measured`.
  virtual Norms find_residual(Executor& executor, float* residual, Scale scale, bool measured) const = 0;
  virtual Norms find_residual(Executor& executor, double* residual, Scale scale, bool measured) const = 0;
  /// Weighted Jacobi sweeps for a correction.
  virtual void smooth(Executor& executor, const float* source, const std::vector<float>& weights,
                      Buffers<float>& correction) const = 0;
  virtual void smooth(Executor& executor, const double* source, const std::vector<double>& weights,
                      Buffers<double>& correction) const = 0;
  /// The inner products z.Az, z.Ap, p.Ap, z.r and p.r, on the device.
  virtual const double* products(Executor& executor, const float* z, const float* p,
                                 const float* r) const = 0;

  /// Adds a scaled correction to the iterate. If `measured`, returns its norm over the iterate's.
  template <class T>
  double correct(Executor& executor, const T* correction, Scale scale, bool measured) const;
  /// The greatest magnitude in two scaled corrections, over that in the iterate.
  double relative_peak(Executor& executor, const float* first, const float* second, Scale scale) const;

 protected:
  /// `shape` is that of the lattice as an array.
  Operator(Executor& executor, const Shape& shape, int sums);
  Operator(const Operator& other) = default;
  /// Copies the iterate to the executor's device.
  void move_to(Executor& executor, int sums);

  /// Replaces an array that is in `from` by a copy on the executor's device.
  template <class T>
  static T* move_array(Executor& executor, Memory from, Scratch<T>& values, Index count) {
    const Scratch<T> old = values;
    if (old.get() == nullptr) return nullptr;
    values = executor.scratch<T>(count);
    const Shape bytes{count * static_cast<Index>(sizeof(T))};
    executor.copy({reinterpret_cast<const std::uint8_t*>(old.get()), bytes, from},
                  {reinterpret_cast<std::uint8_t*>(values.get()), bytes, executor.memory()});
    return values.get();
  }

  static Norms norms_of(const Totals::Sums& squares, Scale scale);

  Shape shape_;
  Memory memory_;
  Lattice lattice_;
  bool floating_ = true;
  PermittivityRange range_{};
  double source_weight_ = 0;
  Totals totals_;
  Scratch<double> iterate_, source_;
};

/// Chebyshev smoothing: the weights of Jacobi sweeps that best damp the eigenvalues from `least` to 2. The
/// small weights come last, and damp the rounding errors of the large ones.
std::vector<float> chebyshev_weights(int count, double least);

}  // namespace twinkern::jobs::poisson
