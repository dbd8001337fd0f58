/// The steps and tables of a transform. They depend on its length and its matrices alone.
#pragma once

#include <vector>

#include "exec/executor.hpp"
#include "poisson/direct/fourier.hpp"

namespace twinkern::jobs::poisson {

using SparseMatrix = std::vector<Term>;

/// exp(-2 pi i k / n), exact at multiples of a quarter turn. Each part is accurate relative to its own size.
Twiddle root_of_unity(Index k, Index n);

/// Of an FFT, in cycles for each element, roughly.
double fourier_cost(Index length);
/// The length from `least` up whose FFT is the cheapest in all.
Index fast_length(Index least);

/// A transform with the memory that it points to.
struct PlannedTransform {
  Transform transform;
  Scratch<FourierStep> steps;
  Scratch<Term> terms;
  Scratch<Twiddle> twiddles;
};

/// The product of `after`, the FFT whose length is the number of rows of `before`, and `before`.
PlannedTransform plan_transform(Executor& executor, int inputs, SparseMatrix before, SparseMatrix after);

}  // namespace twinkern::jobs::poisson
