/// Entropy in integers.
///
/// With N points in a window, c of them in each bin, N H = N log2 N - sum c log2 c. The terms are tabulated
/// in fixed point, so the sum is exact and can be updated in any order: a point that joins a bin of c adds
/// steps[c] = terms[c + 1] - terms[c], and takes the same away when it leaves.
#pragma once

#include "base/elementary.hpp"
#include "exec/map.hpp"

namespace twinkern::jobs::entropy {

/// The most for which the changes of 256 runs sum in 32 bits. Rounding the terms costs under 1e-6 bits.
constexpr int fraction_bits = 19;

struct alignas(16) Term {
  Index value;   ///< c log2 c
  double scale;  ///< Turns the information of a window of c points into its entropy.
};

/// Gives c log2 c for the counts near it, by a short series. A kernel that holds the nodes can find a term
/// in less time than a large table takes to read.
struct alignas(16) TermNode {
  /// A count's exponent and this many leading bits of its mantissa select its node.
  static constexpr int bits = 5;

  double inverse, logarithm;

  static TWINKERN_SHARED int number_for(double count) {
    return max((static_cast<int>(bit_cast<std::uint64_t>(count) >> 32) >> (20 - bits)) - (1023 << bits), 0);
  }

  static TWINKERN_SHARED TermNode numbered(int number) {
    const auto middle =
        bit_cast<double>(static_cast<std::uint64_t>(2 * (number + (1023 << bits)) + 1) << (51 - bits));
    return {1 / middle, binary_logarithm(middle) * (1 << fraction_bits)};
  }

  TWINKERN_SHARED Index term(double count) const {
    constexpr double unit = 1.4426950408889634 * (1 << fraction_bits);  // 1 / ln 2
    // Added to a term, it leaves the nearest whole number in the lower bits.
    constexpr double rounder = 0x1p52;
    const double r = fma(count, inverse, -1.0);
    double series = -unit / 6;
    TWINKERN_UNROLL
    for (int k = 5; k > 0; --k) series = fma(series, r, (k % 2 == 0 ? -unit : unit) / k);
    return bit_cast<Index>(fma(count, fma(series, r, logarithm), rounder)) - bit_cast<Index>(rounder);
  }
};

struct TablePass {
  Term* terms;
  Index* values;
  int* steps;
  double unit;  ///< One fixed-point unit, in the caller's base.

  static TWINKERN_SHARED Index term(Index count) {
    const auto c = static_cast<double>(count);
    return TermNode::numbered(TermNode::number_for(c)).term(c);
  }

  TWINKERN_SHARED void set(Index c, Index value, Index next) const {
    terms[c] = {value, c == 0 ? 0 : unit / static_cast<double>(c)};
    if (values != nullptr) values[c] = value;
    steps[c] = static_cast<int>(next - value);
  }

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index c) const { set(c, term(c), term(c + 1)); }

  /// The same for the counts from `begin` up to `end`, with each node found once.
  TWINKERN_SHARED void set_all(Index begin, Index end) const {
    TermNode node{};
    int held = -1;
    for (Index c = begin, value = term(begin); c < end; ++c) {
      const auto next = static_cast<double>(c + 1);
      if (TermNode::number_for(next) != held) node = TermNode::numbered(held = TermNode::number_for(next));
      const Index of_next = node.term(next);
      set(c, value, of_next);
      value = of_next;
    }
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
