/// A tridiagonal system for each mode, cyclic if the axis is periodic, solved by substructuring.
///
/// Each system is a ring of conductances: links between neighbours, of which one is 0 at a wall, and sinks to
/// ground. The ring is cut into segments. Eliminating all but the first node of each leaves a shorter ring of
/// the same kind, and so on down to one node. Pivots are sums of conductances and never differences, so a
/// sink of 1e-12 beside links of 1 keeps all its digits (Grassmann, Taksar and Heyman, Oper. Res. 33, 1985).
///
/// A GPU thread takes one segment of one mode. The passes' boxes are items, segments and modes.
#pragma once

#include "poisson/direct/chain.hpp"
#include "poisson/direct/columns.hpp"

namespace twinkern::jobs::poisson {

constexpr int segment_length = 16;

template <class V>
struct RingNode {
  V link, sink, source;
};

/// The grid's own ring. The solution replaces the right side in `values`.
struct GridRing {
  Chain chain;
  Index count;
  const double* eigenvalues;  ///< Of the other axes and the screening together.
  const double* end_sinks[2];
  double* values;
  Index stride, item_stride;

  template <class Columns>
  TWINKERN_SHARED auto node(const Columns& columns, Index item, Index i, Index mode) const {
    using V = typename Columns::Value;
    const ChainNode own = chain[i];
    V sink = fma(columns.load(eigenvalues + mode), V(own.width), V(own.sink));
    if (i == 0) sink = sink + columns.load(end_sinks[0] + mode);
    if (i == count - 1) sink = sink + columns.load(end_sinks[1] + mode);
    return RingNode<V>{V(own.link), sink, columns.load(solution(item, i, mode)) * V(own.width)};
  }
  TWINKERN_SHARED double* solution(Index item, Index i, Index mode) const {
    return values + item * item_stride + i * stride + mode;
  }
};

/// A node for each segment of a longer ring. A segment adds to its own node and to the next.
struct ReducedRing {
  enum Part { link, own_sink, own_source, next_sink, next_source, parts };

  Index count = 0;
  double* values = nullptr;
  Index stride = 0;

  TWINKERN_SHARED double* at(Index item, Index i, Part part, Index mode) const {
    return values + ((item * count + i) * parts + part) * stride + mode;
  }
  template <class Columns>
  TWINKERN_SHARED auto node(const Columns& columns, Index item, Index i, Index mode) const {
    const auto read = [&](Index of, Part part)
                          TWINKERN_INLINED { return columns.load(at(item, of, part, mode)); };
    const Index before = (i == 0 ? count : i) - 1;
    return RingNode<typename Columns::Value>{read(i, link), read(i, own_sink) + read(before, next_sink),
                                             read(i, own_source) + read(before, next_source)};
  }
  TWINKERN_SHARED double* solution(Index item, Index i, Index mode) const {
    return at(item, i, own_source, mode);
  }
};

/// The elimination of a segment's nodes in turn, from its second on.
template <class V>
struct Elimination {
  V link{0.0};                       ///< From the first node to the one whose turn it is.
  V sink{0.0}, source{0.0};          ///< That the eliminated nodes have passed on to that one.
  V own_sink{0.0}, own_source{0.0};  ///< And to the first.

  /// A node's solution is `constant + to_first u_first + to_next u_next`.
  struct Row {
    V constant, to_first, to_next;
  };

  TWINKERN_SHARED Row eliminate(const RingNode<V>& node) {
    sink = sink + node.sink;
    source = source + node.source;
    const V inverse = V(1.0) / (link + node.link + sink);
    const Row row{source * inverse, link * inverse, node.link * inverse};
    own_sink = fma(row.to_first, sink, own_sink);
    own_source = fma(row.to_first, source, own_source);
    link = link * row.to_next;
    sink = sink * row.to_next;
    source = source * row.to_next;
    return row;
  }
};

template <class Ring, class Columns>
TWINKERN_SHARED auto condense(const Ring& ring, const Columns& columns, Index item, Index segment,
                              Index mode) {
  using V = typename Columns::Value;
  const Index first = segment * segment_length;
  const RingNode<V> own = ring.node(columns, item, first, mode);
  Elimination<V> state{own.link, V(0.0), V(0.0), own.sink, own.source};
  for (Index i = first + 1; i < min(first + segment_length, ring.count); ++i)
    state.eliminate(ring.node(columns, item, i, mode));
  return state;
}

template <class Ring>
struct Condense {
  Ring ring;
  ReducedRing reduced;

  template <class Columns>
  TWINKERN_SHARED void operator()(const Columns& columns, Index item, Index segment, Index mode) const {
    const auto state = condense(ring, columns, item, segment, mode);
    columns.store(reduced.at(item, segment, ReducedRing::link, mode), state.link);
    columns.store(reduced.at(item, segment, ReducedRing::own_sink, mode), state.own_sink);
    columns.store(reduced.at(item, segment, ReducedRing::own_source, mode), state.own_source);
    columns.store(reduced.at(item, segment, ReducedRing::next_sink, mode), state.sink);
    columns.store(reduced.at(item, segment, ReducedRing::next_source, mode), state.source);
  }
};

/// Solves a segment from the solution of the reduced ring. A ring of one segment needs none.
template <class Ring>
struct Substitute {
  Ring ring;
  ReducedRing reduced;

  template <class Columns>
  TWINKERN_SHARED void operator()(const Columns& columns, Index item, Index segment, Index mode) const {
    using V = typename Columns::Value;
    V u_first(0.0), u(0.0);
    if (reduced.count == 0) {
      const Elimination<V> whole = condense(ring, columns, item, 0, mode);
      u = u_first = (whole.own_source + whole.source) / (whole.own_sink + whole.sink);
    } else {
      u_first = columns.load(reduced.solution(item, segment, mode));
      u = columns.load(reduced.solution(item, segment + 1 == reduced.count ? 0 : segment + 1, mode));
    }
    const Index first = segment * segment_length;
    const int length = static_cast<int>(min<Index>(segment_length, ring.count - first));
    Elimination<V> state{ring.node(columns, item, first, mode).link};
    V constants[segment_length], to_next[segment_length];
    TWINKERN_UNROLL_ON_GPU
    for (int i = 1; i < segment_length; ++i) {
      if (i >= length) continue;
      const auto row = state.eliminate(ring.node(columns, item, first + i, mode));
      constants[i] = fma(row.to_first, u_first, row.constant);
      to_next[i] = row.to_next;
    }
    TWINKERN_UNROLL_ON_GPU
    for (int i = segment_length - 1; i > 0; --i) {
      if (i >= length) continue;
      u = fma(to_next[i], u, constants[i]);
      columns.store(ring.solution(item, first + i, mode), u);
    }
    columns.store(ring.solution(item, first, mode), u_first);
  }
};

}  // namespace twinkern::jobs::poisson
