/// Loops over rows in SIMD lanes.
///
/// An operation may come with `with_constants(op, f)`, which calls `f` with a copy of it whose options for
/// `finish` are constants, or returns false.
#pragma once

#include "cpu/instruction_sets.hpp"

namespace twinkern::cpu {

/// An operation that declares `static constexpr bool rare = true` gets less code.
template <class Op>
constexpr bool is_rare = requires {
  requires Op::rare;
};

/// Few x86 processors lack AVX2, so their code is made small, which is quick to compile.
template <class F>
#ifdef __x86_64__
__attribute__((cold, noinline))
#endif
void with_portable_lanes(const F& f) {
  f();
}

/// As with_instruction_set, but a rare operation is not compiled for AVX-512.
template <class Op, class F>
void with_lanes_for([[maybe_unused]] InstructionSet set, const F& f) {
#ifdef __x86_64__
  if constexpr (!is_rare<Op>) {
    if (set == InstructionSet::avx512) return with_avx512(f);
  }
  if (set == InstructionSet::avx2 || set == InstructionSet::avx512) return with_avx2(f);
#endif
  with_portable_lanes(f);
}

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

}  // namespace twinkern::cpu
