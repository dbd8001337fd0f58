/// What lets the CPU finish rows in SIMD lanes. See reduce/cpu/lanes.hpp.
#pragma once

#include "rows/exact.hpp"
#include "rows/trends.hpp"

namespace twinkern::jobs::rows {

template <class T, bool MayBeFloats, class F>
TWINKERN_SHARED bool with_constants(Extreme<T, MayBeFloats> op, const F& f) {
  if (op.results.strides.inner != 1) return false;
  op.results.strides.inner = 1;
  f(op);
  return true;
}

template <class T, class Sum, class F>
requires(sizeof(Sum) <= 8) TWINKERN_SHARED bool with_constants(IntegerTotal<T, Sum> op, const F& f) {
  if (op.results.strides.inner != 1) return false;
  op.results.strides.inner = 1;
  if (op.averages) {
    op.averages = true;
    f(op);
  } else {
    op.averages = false;
    f(op);
  }
  return true;
}

template <Statistic Wanted, class Op, class F>
TWINKERN_SHARED bool with_statistic(Op op, const F& f) {
  if (op.statistic != Wanted || op.results.strides.inner != 1) return false;
  op.statistic = Wanted;
  op.results.strides.inner = 1;
  f(op);
  return true;
}

template <class Op, class F>
requires std::is_same_v<Op, Total<typename Op::Element>> TWINKERN_SHARED bool with_constants(const Op& op,
                                                                                             const F& f) {
  return with_statistic<Statistic::sum>(op, f) || with_statistic<Statistic::mean>(op, f);
}

template <class Op, class F>
requires std::is_same_v<Op, Variance<typename Op::Element, false>> TWINKERN_SHARED bool with_constants(
    Op op, const F& f) {
  if (op.options.marks || op.options.only_marked) return false;
  op.options.marks = false;
  op.options.only_marked = false;
  return with_statistic<Statistic::variance>(op, f) || with_statistic<Statistic::deviation>(op, f);
}

}  // namespace twinkern::jobs::rows
