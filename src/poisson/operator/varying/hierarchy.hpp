#pragma once

#include "poisson/operator/coarsest.hpp"
#include "poisson/operator/regular.hpp"
#include "poisson/operator/varying/cycle.hpp"

namespace twinkern::jobs::poisson {

struct VaryingLevel {
  Stencil stencil;                  ///< On the finest level only its lattice.
  std::vector<Interpolation> down;  ///< To the next level, an axis at a time.
  std::vector<float> weights;       ///< Of the sweeps before and after a coarse correction.
  float* source;
  Buffers<float> correction;
  bool has_residual = false;  ///< In the spare buffer.
};

/// The levels of a problem with varying permittivity or electrodes.
class Hierarchy {
 public:
  Hierarchy(Executor& executor, const RegularOperator& problem);

  std::vector<VaryingLevel> levels;
  std::optional<GeneralStencil> finest;  ///< The symmetric equations, if they are kept.
  Scratch<double> inverse;               ///< Of the last level's equations.

 private:
  float* keep(Executor& executor, const Lattice& lattice);
  void clear_padding(Executor& executor, float* values) const;

  std::vector<Scratch<float>> kept_;
};

}  // namespace twinkern::jobs::poisson
