/// The steps and tables of a transform. They depend on its length and its matrices alone.
#pragma once

#include <vector>

#include "exec/executor.hpp"
#include "poisson/direct/fourier.hpp"

namespace twinkern::jobs::poisson {

using SparseMatrix = std::vector<Term>;

/// exp(-2 pi i k / n), exact at multiples of a quarter turn. Each part is accurate relative to its own size.
Twiddle root_of_unity(Index k, Index n);

/// Roughly, the CPU cycles that an FFT takes for each element.
double fourier_cost(Index length);
/// The length of `least` or more whose FFT takes the least time.
Index fast_length(Index least);

/// A transform's tables on the host.
struct FourierPlan {
  std::vector<FourierStep> steps;
  SparseMatrix terms;  ///< The matrix before each FFT, and then the last one.
  std::vector<Twiddle> twiddles;
  int inputs = 0, outputs = 0;
  /// Whether a small first radix follows the identity. Each of its butterflies is then a chunk of the inputs.
  bool reads_directly = false;

  int length() const { return steps[0].radix * steps[0].butterflies; }
  /// The result points into this plan.
  Transform transform() const;
};

/// The product of `after`, the FFT whose length is the number of rows of `before`, and `before`.
FourierPlan plan_fourier(InstructionSet instruction_set, int inputs, SparseMatrix before, SparseMatrix after);

}  // namespace twinkern::jobs::poisson
