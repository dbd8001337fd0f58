/// Gives the loops of an operation contiguous elements of its own type: where they lie, or else in a buffer.
#pragma once

#include <utility>

#include "reduce/cpu/gather.hpp"
#include "reduce/cpu/lanes.hpp"
#include "reduce/ordered_sum.hpp"

namespace twinkern::cpu {

/// Places in an array are given as offsets in elements.
template <class Op>
struct Gatherer {
  using Element = typename Op::Element;
  /// Rows that are gathered at a time: few enough for a strand of each to stay in the L1 cache.
  static constexpr Index strip = 256;

  bool in_place_along() const { return op.strides.step == 1 && !converts(op); }
  bool in_place_across(Index positions, Index rows) const {
    return op.strides.inner == 1 && (positions == 1 || op.strides.step == rows) && !converts(op);
  }

  /// Lines that have been gathered and not yet used.
  struct Waiting {
    const Element* next = nullptr;
    Index lines = 0;
  };

  /// `length` elements of a row, up to a chunk. May also gather those of the next `rows - 1` rows.
  TWINKERN_SHARED const Element* along(Index at, Index length, Index rows, Waiting& waiting) const {
    if (in_place_along()) return op.data + at;
    if (waiting.lines == 0) {
      waiting.lines = min(rows, chunk_length / max<Index>(length, 1));
      waiting.next = fetch(op.data, at, waiting.lines, op.strides.inner, length, op.strides.step);
    }
    --waiting.lines;
    return std::exchange(waiting.next, waiting.next + length);
  }

  /// The elements of so many rows at successive positions.
  TWINKERN_SHARED const Element* across(Index at, Index positions, Index rows) const {
    if (in_place_across(positions, rows)) return op.data + at;
    return fetch(op.data, at, positions, op.strides.step, rows, op.strides.inner);
  }

  /// The same, but may gather ahead. `left` counts the positions that remain, including these.
  TWINKERN_SHARED const Element* across(Index at, Index positions, Index rows, Index left,
                                        Waiting& waiting) const {
    if (in_place_across(positions, rows)) return op.data + at;
    if (waiting.lines == 0) {
      waiting.lines = min(left, max<Index>(chunk_length / (positions * rows), 1) * positions);
      waiting.next = fetch(op.data, at, waiting.lines, op.strides.step, rows, op.strides.inner);
    }
    waiting.lines -= positions;
    return std::exchange(waiting.next, waiting.next + positions * rows);
  }

  /// The same for `count` such lines, `gap` positions apart, in SIMD lanes. Calls `body(lane, element,
  /// stride)` with the lane's element of the first line, and the stride to that of the next.
  template <class Body>
  TWINKERN_SHARED void for_each_lane(Index at, int count, Index gap, Index positions, Index rows,
                                     const Body& body) const {
    const bool in_place = in_place_across(positions, rows);
    const Index widest = in_place || positions > 1 ? rows : strip;
    for (Index first = 0; first < rows; first += widest) {
      const Index width = min(widest, rows - first), lanes = positions * width;
      const Index start = at + first * op.strides.inner, apart = gap * op.strides.step;
      if (!in_place && positions == 1) fetch(op.data, start, count, apart, width, op.strides.inner);
      for (int line = 0; !in_place && positions > 1 && line < count; ++line)
        fetch(op.data, start + line * apart, positions, op.strides.step, width, op.strides.inner,
              line * lanes);
      const Element* from = in_place ? op.data + at : lines;
      const Index stride = in_place ? apart : lanes;
      const auto done = static_cast<int>(first);
      each(lanes, [&](int lane) TWINKERN_INLINED { body(done + lane, from + lane, stride); });
    }
  }

  /// As `gather`, from an array that is stored as the elements are, to `lines + to`.
  __attribute__((noinline)) const Element* fetch(const void* data, Index at, Index line_count,
                                                 Index line_stride, Index count, Index stride,
                                                 Index to = 0) const {
    const void* from = static_cast<const char*>(data) + at * stored_bytes(op);
    if constexpr (Converting<Op>) {
      if (converts(op)) {
        gather_widened(set, from, op.format.dtype, line_count, line_stride, count, stride, lines + to, spare);
        return lines + to;
      }
    }
    gather(set, from, sizeof(Element), line_count, line_stride, count, stride, lines + to);
    return lines + to;
  }

  InstructionSet set;
  const Op& op;
  Element *lines = nullptr, *spare = nullptr;
};

}  // namespace twinkern::cpu
