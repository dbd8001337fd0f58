/// Loops over rows in SIMD lanes.
///
/// For these an operation may come with functions that call `f` with a copy of it whose options are
/// constants, or return false: `with_constants(op, f)` for `finish`, and `with_constant_rows(op, f)` for
/// `row`.
#pragma once

#include "cpu/instruction_sets.hpp"

namespace twinkern::cpu {

template <class Body>
TWINKERN_SHARED void each(Index count, const Body& body) {
  const int end = static_cast<int>(count);
  TWINKERN_SIMD
  for (int i = 0; i < end; ++i) body(i);
}

/// An operation without a Row has `char` for it, and none is stored.
template <class Row>
TWINKERN_SHARED Row row_at(const Row* rows, Index r) {
  if constexpr (std::is_same_v<Row, char>) {
    return {};
  } else {
    return rows[r];
  }
}

/// Finishes `count` rows from `inner` on.
template <class Op>
TWINKERN_SHARED void finish_rows(const Op& op, Index outer, Index inner, Index count,
                                 const typename Op::Sum* sums, const typename Op::Row* rows = nullptr) {
  const auto in_lanes = [&](const Op fixed) TWINKERN_INLINED {
    each(count, [&](int r) TWINKERN_INLINED { fixed.finish(outer, inner + r, row_at(rows, r), sums[r]); });
  };
  if constexpr (requires { with_constants(op, in_lanes); }) {
    if (with_constants(op, in_lanes)) return;
  }
  const Op copy = op;
  for (int r = 0; r < count; ++r) copy.finish(outer, inner + r, row_at(rows, r), sums[r]);
}

template <class Op>
TWINKERN_SHARED void load_rows(const Op& op, Index outer, Index inner, Index count, typename Op::Row* rows) {
  const auto in_lanes = [&](const Op fixed) TWINKERN_INLINED {
    each(count, [&](int r) TWINKERN_INLINED { rows[r] = fixed.row(outer, inner + r); });
  };
  if constexpr (requires { with_constant_rows(op, in_lanes); }) {
    if (with_constant_rows(op, in_lanes)) return;
  }
  const Op copy = op;
  for (int r = 0; r < count; ++r) rows[r] = copy.row(outer, inner + r);
}

}  // namespace twinkern::cpu
