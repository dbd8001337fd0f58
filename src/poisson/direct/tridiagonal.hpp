/// A tridiagonal system for each mode, cyclic if the axis is periodic, solved by substructuring.
///
/// Each system is a ring of conductances: links between neighbours, of which one is 0 at a wall, and sinks to
/// ground. The ring is cut into segments. Eliminating all but the first node of each leaves a shorter ring of
/// the same kind, and so on down to one node. Pivots are sums of conductances and never differences, so a
/// sink of 1e-12 beside links of 1 keeps all its digits (Grassmann, Taksar and Heyman, Oper. Res. 33, 1985).
///
/// The passes' boxes are items, segments and modes. On the GPU, gpu/tridiagonal.cu does the first two rings.
#pragma once

#include "poisson/direct/chain.hpp"
#include "poisson/direct/columns.hpp"

namespace twinkern::jobs::poisson {

constexpr int segment_length = 16;

template <class V>
struct RingNode {
  V link, sink, source;
};

template <class V>
TWINKERN_SHARED RingNode<V> ring_node(const ChainNode& own, const V& eigenvalue, const V& right_side,
                                      bool is_first, const V& low_sink, bool is_last, const V& high_sink) {
  V sink = fma(eigenvalue, V(own.width), V(own.sink));
  if (is_first) sink = sink + low_sink;
  if (is_last) sink = sink + high_sink;
  return {V(own.link), sink, right_side * V(own.width)};
}

/// A piece of a ring whose nodes are eliminated, all but the first.
template <class V>
struct Elimination {
  V link;                  ///< From the first node to the one after the piece.
  V sink, source;          ///< What the eliminated nodes add to the node after the piece.
  V own_sink, own_source;  ///< Of the first node, with what the eliminated nodes add to it.

  /// A node's solution is `constant + to_first u_first + to_next u_next`.
  struct Row {
    V constant, to_first, to_next;
    V inverse_pivot;
  };

  static TWINKERN_SHARED Elimination of(const RingNode<V>& node) {
    return {node.link, V(0.0), V(0.0), node.sink, node.source};
  }

  /// Takes in the next node.
  TWINKERN_SHARED Row append(const RingNode<V>& node) {
    sink = sink + node.sink;
    source = source + node.source;
    const V inverse = V(1.0) / (link + node.link + sink);
    const Row row{source * inverse, link * inverse, node.link * inverse, inverse};
    own_sink = fma(row.to_first, sink, own_sink);
    own_source = fma(row.to_first, source, own_source);
    link = link * row.to_next;
    sink = sink * row.to_next;
    source = source * row.to_next;
    return row;
  }

  /// Takes in the next piece.
  TWINKERN_SHARED Row append(const Elimination& next) {
    const Row row = append(RingNode<V>{next.link, next.own_sink, next.own_source});
    sink = sink + next.sink;
    source = source + next.source;
    return row;
  }
  static TWINKERN_SHARED Elimination of(const Elimination& piece) { return piece; }

  /// The first node's solution, if the piece is the whole ring.
  TWINKERN_SHARED V closed() const { return (own_source + source) / (own_sink + sink); }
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
    const bool is_first = i == 0, is_last = i == count - 1;
    return ring_node(chain[i], columns.load(eigenvalues + mode), columns.load(solution(item, i, mode)),
                     is_first, is_first ? columns.load(end_sinks[0] + mode) : V(0.0), is_last,
                     is_last ? columns.load(end_sinks[1] + mode) : V(0.0));
  }
  TWINKERN_SHARED double* solution(Index item, Index i, Index mode) const {
    return values + item * item_stride + i * stride + mode;
  }
};

/// A ring that has a piece for each segment of a longer one.
struct ReducedRing {
  enum Part { link, sink, source, own_sink, own_source, parts };

  Index count = 0;
  double* values = nullptr;
  Index stride = 0;

  TWINKERN_SHARED double* at(Index item, Index i, Part part, Index mode) const {
    return values + ((item * count + i) * parts + part) * stride + mode;
  }
  double* end(Index items) const { return at(items, 0, link, 0); }
  template <class Columns>
  TWINKERN_SHARED auto node(const Columns& columns, Index item, Index i, Index mode) const {
    const auto read = [&](Part part) TWINKERN_INLINED { return columns.load(at(item, i, part, mode)); };
    return Elimination<typename Columns::Value>{read(link), read(sink), read(source), read(own_sink),
                                                read(own_source)};
  }
  template <class Columns>
  TWINKERN_SHARED void store(const Columns& columns, Index item, Index i, Index mode,
                             const Elimination<typename Columns::Value>& piece) const {
    columns.store(at(item, i, link, mode), piece.link);
    columns.store(at(item, i, sink, mode), piece.sink);
    columns.store(at(item, i, source, mode), piece.source);
    columns.store(at(item, i, own_sink, mode), piece.own_sink);
    columns.store(at(item, i, own_source, mode), piece.own_source);
  }
  TWINKERN_SHARED double* solution(Index item, Index i, Index mode) const {
    return at(item, i, own_source, mode);
  }
};

template <class Ring, class Columns>
TWINKERN_SHARED auto condense(const Ring& ring, const Columns& columns, Index item, Index segment,
                              Index mode) {
  const Index first = segment * segment_length;
  auto state = Elimination<typename Columns::Value>::of(ring.node(columns, item, first, mode));
  for (Index i = first + 1; i < min(first + segment_length, ring.count); ++i)
    state.append(ring.node(columns, item, i, mode));
  return state;
}

template <class Ring>
struct Condense {
  Ring ring;
  ReducedRing reduced;

  template <class Columns>
  TWINKERN_SHARED void operator()(const Columns& columns, Index item, Index segment, Index mode) const {
    reduced.store(columns, item, segment, mode, condense(ring, columns, item, segment, mode));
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
      u = u_first = condense(ring, columns, item, 0, mode).closed();
    } else {
      u_first = columns.load(reduced.solution(item, segment, mode));
      u = columns.load(reduced.solution(item, segment + 1 == reduced.count ? 0 : segment + 1, mode));
    }
    const Index first = segment * segment_length;
    const int length = static_cast<int>(min<Index>(segment_length, ring.count - first));
    auto state = Elimination<V>::of(ring.node(columns, item, first, mode));
    V constants[segment_length], to_next[segment_length];
    TWINKERN_UNROLL_ON_GPU
    for (int i = 1; i < segment_length; ++i) {
      if (i >= length) continue;
      const auto row = state.append(ring.node(columns, item, first + i, mode));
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

/// What a GPU block does with its part of the grid's ring: solves the whole ring, or condenses or substitutes
/// 16 segments, which are one piece of `reduced`.
enum class Sweep { whole, condense, substitute };

constexpr Index longest_whole_ring = 64 * segment_length,
                longest_short_ring = segment_length * segment_length;

template <class Ring>
void solve_short_ring_on_gpu(Executor& executor, Index items, Index modes, const Ring& ring);
template <class Ring>
void sweep_on_gpu(Executor& executor, Sweep kind, Index items, Index modes, const Ring& ring,
                  const ReducedRing& reduced);

}  // namespace twinkern::jobs::poisson
