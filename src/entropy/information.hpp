/// Entropy in integers.
///
/// With N points in a window, c of them in each bin, N H = N log2 N - sum c log2 c. The terms are tabulated
/// in fixed point, so the sum is exact and can be updated in any order: a point that joins a bin of c adds
/// steps[c] = terms[c + 1] - terms[c], and takes the same away when it leaves.
#pragma once

#include "base/elementary.hpp"
#include "exec/map.hpp"

namespace twinkern::jobs::entropy {

/// The most that lets a step of 256 runs be summed in 32 bits. Rounding the terms costs under 1e-6 bits.
constexpr int fraction_bits = 19;

struct alignas(16) Term {
  Index value;   ///< c log2 c
  double scale;  ///< Turns the information of a window of c points into its entropy.
};

struct TablePass {
  Term* terms;
  int* steps;
  double unit;  ///< One fixed-point unit, in the caller's base.

  static TWINKERN_SHARED Index term(Index count) {
    const auto c = static_cast<double>(count);
    return count < 2 ? 0 : static_cast<Index>(fma(c * (1 << fraction_bits), binary_logarithm(c), 0.5));
  }

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index c) const {
    terms[c] = {term(c), c == 0 ? 0 : unit / static_cast<double>(c)};
    steps[c] = static_cast<int>(term(c + 1) - terms[c].value);
  }
};

/// Takes the sums that a kernel finds. The measures of two inputs take several passes, the joint one last.
struct Sink {
  enum class Action { entropy, keep, keep_sum, conditional, mutual, normalized };

  Action action;
  const Term* terms;
  float* out;
  Box out_strides;
  Index* kept;  ///< The information of the marginals so far.
  Box kept_strides;

  /// `sum` is that of c log2 c over the bins of the `points` that count.
  TWINKERN_SHARED void store(Index z, Index y, Index x, Index sum, int points) const {
    const Term whole = terms[points];
    Index information = whole.value - sum;
    double scale = whole.scale;
    if (action != Action::entropy) {
      Index& marginals = kept[kept_strides.offset(z, y, x)];
      if (action == Action::keep || action == Action::keep_sum) {
        marginals = action == Action::keep ? information : marginals + information;
        return;
      }
      information =
          max<Index>(action == Action::conditional ? information - marginals : marginals - information, 0);
      if (action == Action::normalized) scale = marginals > 0 ? 2 / static_cast<double>(marginals) : 0;
    }
    out[out_strides.offset(z, y, x)] = static_cast<float>(static_cast<double>(information) * scale);
  }
};

}  // namespace twinkern::jobs::entropy
