/// Equations as weighted graphs, and the passes of a cycle over them. A graph is a type with
///
///   Node count
///   float sink(node)
///   void for_each_link(node, f)      calls f(neighbour, weight) for each link that is not zero
#pragma once

#include "poisson/operator/coarsest.hpp"
#include "poisson/operator/general/stencil.hpp"

namespace twinkern::jobs::poisson {

using Node = std::int32_t;
constexpr Node no_node = -1;

/// The finest level. Its nodes are the places in the lattice, padding included.
struct LatticeGraph {
  GeneralStencil stencil;
  Node count;

  TWINKERN_SHARED float sink(Node node) const { return stencil.sink.leading[node]; }

  /// A wall is a link of zero, so only a periodic axis needs to know where on it the node is.
  template <class F>
  TWINKERN_SHARED void for_each_link(Node node, const F& f) const {
    TWINKERN_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const float* links = stencil.links[axis].leading;
      if (links == nullptr) continue;
      const auto stride = static_cast<Node>(stencil.lattice.stride(axis));
      Node down = -stride;
      Node up = stride;
      if (stencil.periodic[axis]) {
        const auto last = static_cast<Node>(stencil.lattice.n[axis] - 1);
        const Node i = node / stride % (axis == 2 ? static_cast<Node>(stencil.lattice.pitch) : last + 1);
        if (i == 0) down = last * stride;
        if (i == last) up = -last * stride;
        if (i > last) continue;
      }
      if (node + down >= 0 && links[node + down] > 0) f(node + down, links[node + down]);
      if (links[node] > 0) f(node + up, links[node]);
    }
  }
};

struct alignas(8) Link {
  Node to;
  float weight;
};

/// A coarse level, in compressed rows.
struct SparseGraph {
  Node count;
  Index* starts;  ///< Of each node's links, and the end of the last.
  Link* links;
  float *sinks, *inverse_diagonal;

  TWINKERN_SHARED float sink(Node node) const { return sinks[node]; }

  template <class F>
  TWINKERN_SHARED void for_each_link(Node node, const F& f) const {
    const Index end = starts[node + 1];
    for (Index i = starts[node]; i < end; ++i) f(links[i].to, links[i].weight);
  }
};

/// A weighted Jacobi sweep, from zero if `from` is null; or, with a weight of zero, the residual.
struct RelaxGraph {
  SparseGraph graph;
  float weight;
  const float *source, *from;
  float* to;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index node) const {
    const float here = from != nullptr ? from[node] : 0;
    float residual = fma(-graph.sinks[node], here, source[node]);
    const Index end = from != nullptr ? graph.starts[node + 1] : 0;
    for (Index first = from != nullptr ? graph.starts[node] : 0; first < end; first += loads_at_once) {
      float flows[loads_at_once];
      TWINKERN_UNROLL
      for (int i = 0; i < loads_at_once; ++i) {
        const Link link = graph.links[i < end - first ? first + i : first];
        flows[i] = link.weight * (from[link.to] - here);
      }
      TWINKERN_UNROLL
      for (int i = 0; i < loads_at_once; ++i) residual = i < end - first ? residual + flows[i] : residual;
    }
    to[node] = weight == 0 ? residual : fma(weight * graph.inverse_diagonal[node], residual, here);
  }
};

/// How the nodes of a level are gathered into those of the next.
struct Aggregates {
  Node* parent;  ///< Of each fine node, or no_node if sweeps alone take care of it.
  Node* first;   ///< Member of each coarse node.
  Node* next;    ///< Member after each fine node.
};

/// Sums the residuals of each aggregate.
struct RestrictAggregates {
  Aggregates aggregates;
  const float* fine;
  float* coarse;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index node) const {
    double sum = 0;
    for (Node member = aggregates.first[node]; member != no_node; member = aggregates.next[member])
      sum += fine[member];
    coarse[node] = static_cast<float>(sum);
  }
};

/// Adds its aggregate's correction, times `gain`, to each node's.
struct ProlongAggregates {
  static constexpr bool independent = true;

  const Node* parent;
  float gain;
  const float* coarse;
  float* fine;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index node) const {
    const float added = coarse[max<Node>(parent[node], 0)];
    fine[node] = fma(parent[node] != no_node ? gain : 0, added, fine[node]);
  }
};

}  // namespace twinkern::jobs::poisson
