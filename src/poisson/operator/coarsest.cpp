#include "poisson/operator/coarsest.hpp"

namespace twinkern::jobs::poisson {
namespace {

TWINKERN_SHARED void add_multiple(double* to, const double* from, double factor, Index count) {
  if (factor == 0) return;
  TWINKERN_SIMD
  for (Index i = 0; i < count; ++i) to[i] += factor * from[i];
}

}  // namespace

DenseEquations::DenseEquations(const Lattice& lattice)
    : lattice_(lattice), count_(lattice.points()), links_(count_ * count_), sinks_(count_) {}

/// Gaussian elimination, with each pivot found as its row's sink plus its links. No difference is taken, so
/// weak links survive beside strong ones, and the last pivot of a floating network is exactly zero.
std::vector<double> DenseEquations::inverse(Executor& executor) && {
  const Index n = count_;
  std::vector<double> rows(n * n);
  std::vector<double> reciprocals(n);
  std::vector<double> columns(n * n);
  cpu::with_instruction_set(executor.instruction_set(), [&]() TWINKERN_INLINED {
    for (Index k = 0; k < n; ++k) {
      const double* links = &links_[k * n];
      double pivot = sinks_[k];
      for (Index j = k + 1; j < n; ++j) pivot += links[j];
      rows[k * n + k] = 1;
      reciprocals[k] = pivot > 0 ? 1 / pivot : 0;
      for (Index i = k + 1; i < n; ++i) {
        const double factor = links_[i * n + k] * reciprocals[k];
        sinks_[i] += pivot > 0 ? factor * sinks_[k] : links_[i * n + k];
        add_multiple(&links_[i * n + k + 1], links + k + 1, factor, n - k - 1);
        add_multiple(&rows[i * n], &rows[k * n], factor, k + 1);
      }
    }
    for (Index k = n - 1; k >= 0; --k) {
      for (Index j = k + 1; j < n; ++j) add_multiple(&rows[k * n], &rows[j * n], links_[k * n + j], n);
      for (Index j = 0; j < n; ++j) columns[j * n + k] = rows[k * n + j] *= reciprocals[k];
    }
  });
  return columns;
}

}  // namespace twinkern::jobs::poisson
