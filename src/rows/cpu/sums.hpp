/// The sums of the common operations, vectorised by hand. See reduce/cpu/reduce.hpp.
#pragma once

#include "reduce/cpu/group.hpp"
#include "rows/trends.hpp"

namespace twinkern::jobs::rows {

/// What a Sum holds beside the deviations, in the order of its members.
struct Terms {
  bool squares = false, moment = false;
  bool gaps = false;  ///< A count and, with a moment, the sums of the positions and of their squares.

  constexpr int count() const { return 1 + (squares || moment ? 1 : 0) + (gaps ? (moment ? 3 : 1) : 0); }
};

template <class T>
constexpr bool is_common = std::is_floating_point_v<T>;

template <class Op>
constexpr std::nullptr_t terms_of{};
template <class T>
requires is_common<T> || std::is_same_v<T, Complex<float>>
constexpr Terms terms_of<Total<T>>{};
template <class T>
requires is_common<T>
constexpr Terms terms_of<LevelRemoval<T>>{};
template <class T>
requires is_common<T>
constexpr Terms terms_of<LineRemoval<T>>{.moment = true};
template <class T>
requires is_common<T>
constexpr Terms terms_of<GappedRemoval<T>>{.moment = true, .gaps = true};
template <class T, bool General>
requires is_common<T>
constexpr Terms terms_of<Variance<T, General>>{.squares = true, .gaps = General};
template <class Op>
constexpr Terms terms_of<GappedLevel<Op>>{.gaps = true};

template <class T, Terms Wanted>
bool sum_terms(const CentredSamples<T>& samples, const cpu::RowGroup& group, const cpu::Workspace& space);

/// The fits are an origin, a level and, if `sloped`, a slope for each row.
template <class T>
bool subtract_fits(InstructionSet set, const T* x, Index stride, Index rows, int length, const double* fits,
                   bool sloped, double position, T* out, Index out_stride);

template <class Op>
requires std::is_same_v<decltype(terms_of<Op>), const Terms>
bool sum_in_registers(const Op& op, const cpu::RowGroup& group, const cpu::Workspace& space) {
  static_assert(sizeof(typename Op::Sum) == terms_of<Op>.count() * sizeof(typename Op::Row));
  return sum_terms<typename Op::Element, terms_of<Op>>(op, group, space);
}

template <Rewriting Op>
requires std::is_same_v<decltype(terms_of<Op>), const Terms>
bool rewrite_in_registers(InstructionSet set, const Op& op, const typename Op::Element* x, Index stride,
                          Index rows, int length, const typename Op::Fit* fits, Ramp positions,
                          typename Op::Rewritten* out) {
  return subtract_fits(set, x, stride, rows, length, &fits->origin, sizeof(*fits) > 2 * sizeof(double),
                       positions.first, out, op.out_strides.inner);
}

}  // namespace twinkern::jobs::rows
