/// Polynomials that are orthogonal on the times of a stretch, and projections onto them.
///
/// For even times they have a closed form. For many times that are well spread they come from the Cholesky
/// factor of the Gram matrix of Chebyshev's polynomials. For other times, and for rows with gaps, they come
/// from Arnoldi's process with two rounds of Gram-Schmidt (Brubeck, Nakatsukasa and Trefethen, "Vandermonde
/// with Arnoldi", 2021), which stays orthogonal where times come in clusters. Every sum is a product in the
/// order of reduce/ordered_sum.hpp.
#pragma once

#include <functional>

#include "rows/polynomial_passes.hpp"

namespace twinkern::jobs::rows {

/// Gives `count` values of whole stretches: the sums, or else the greatest, of what `find` puts there for
/// each segment.
using Join =
    std::function<void(double* values, Index count, bool greatest, const std::function<void()>& find)>;

/// The samples of a stretch that are at hand.
struct Extent {
  Index whole;
  Index first = 0, length = whole;
  Join join = [](double*, Index, bool, const std::function<void()>& find) { find(); };
};

/// Relative to the first of the stretch, so that an epoch costs no digits. Refuses times that are not finite.
Times load_times(Executor& executor, const ConstArrayView& times, const void* first_time,
                 const Extent& extent);
Times even_times(const Extent& extent);

/// coefficients[r][j] = rows[r] . basis[r][j]
void project(Executor& executor, const Vectors& rows, Index count, Index length, const Vectors& basis,
             int terms, double* coefficients);
void subtract_combinations(Executor& executor, Index count, Index length, const SubtractCombination& pass);

/// Makes `sets` bases orthonormal, from their first vectors.
void arnoldi(Executor& executor, const Vectors& basis, Index sets, const Extent& extent, int terms,
             const Times& times);

/// The one basis of rows without gaps.
class SharedBasis {
 public:
  SharedBasis(Executor& executor, const Extent& extent, int terms, const Times& times);

  /// Keeps all of it, so that `part` has nothing to compute.
  void keep(Executor& executor) { kept_ = part(executor, 0, length_); }
  Vectors part(Executor& executor, Index first, Index length) const;
  /// Its scales hold for any times, and its basis is what is kept.
  GramPolynomials polynomials() const;

 private:
  Index length_;
  GramPolynomials gram_;
  std::optional<ChebyshevMixture> mixture_;
  Vectors kept_{};
};

}  // namespace twinkern::jobs::rows
