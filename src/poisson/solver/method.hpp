/// A way of improving an operator's iterate. Each solves for a correction from the residual, scaled to be
/// about 1.
#pragma once

#include "poisson/operator/operator.hpp"

namespace twinkern::jobs::poisson {

class Method {
 public:
  Method() = default;
  Method(const Method&) = delete;
  Method& operator=(const Method&) = delete;
  virtual ~Method() = default;

  /// Forgets earlier iterations.
  virtual void restart(Executor& /*executor*/) {}
  /// Finds the residual that the next iteration starts from.
  virtual Norms measure(Executor& executor, Scale scale) = 0;
  /// How many iterations to run before the next measurement, when the residual has still to fall by 2^bits.
  /// That depends on nothing else, so every device stops at the same iteration.
  virtual Index check_interval(int bits) const = 0;
  /// `scale` is that of the last measurement. Returns the last correction's norm over that of the iterate, or
  /// may return infinity unless `sized`.
  virtual double iterate(Executor& executor, Index count, Scale scale, bool sized) = 0;
  /// Estimates the largest error that the last iteration has left, relative to the largest |u|. `scale` is
  /// that which the iteration was given, and `residual` is relative to that of a zero guess.
  virtual double error(Executor& executor, Scale scale, double residual) = 0;
};

/// An approximate inverse of the equations that is symmetric, in float32.
class Preconditioner {
 public:
  Preconditioner() = default;
  Preconditioner(const Preconditioner&) = delete;
  Preconditioner& operator=(const Preconditioner&) = delete;
  virtual ~Preconditioner() = default;

  virtual float* source() = 0;
  virtual const float* correction() const = 0;
  /// Finds the correction from the source. It may work harder after steps that have gained little.
  virtual void apply(Executor& executor, int slow_steps) = 0;
};

/// The operator must outlive the method. Jacobi sweeps are in the precision of the potential.
std::unique_ptr<Method> make_jacobi(Executor& executor, Operator& equations, DType precision);
/// Repeats cycles, or has them precondition conjugate gradients, as the operator's levels ask.
std::unique_ptr<Method> make_multigrid(Executor& executor, Operator& equations);
std::unique_ptr<Method> make_conjugate_gradients(Executor& executor, Operator& equations,
                                                 std::unique_ptr<Preconditioner> preconditioner);

}  // namespace twinkern::jobs::poisson
