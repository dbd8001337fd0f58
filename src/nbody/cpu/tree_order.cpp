/// The nodes of each level are partitioned side by side.
#include <algorithm>
#include <utility>

#include "nbody/tree/shape.hpp"

namespace twinkern::jobs::nbody {
namespace {

template <class T>
struct Entry {
  SortKey<T> keys[3];
  int number;
};

template <class T>
auto along(int axis) {
  return [axis](const Entry<T>& a, const Entry<T>& b) {
    return a.keys[axis] != b.keys[axis] ? a.keys[axis] < b.keys[axis] : a.number < b.number;
  };
}

/// Without branches, which would be mispredicted half the time.
template <class T>
Entry<T>* partition_below(Entry<T>* first, Entry<T>* last, int axis, SortKey<T> middle) {
  Entry<T>* above = first;
  for (; first != last; ++first) {
    const Entry<T> entry = std::exchange(*first, *above);
    *above = entry;
    above += entry.keys[axis] < middle;
  }
  return above;
}

/// Returns the leaf that the node is cut before.
template <class T>
int cut(const Node& node, Entry<T>* first, Entry<T>* last) {
  SortKey<T> least[3] = {first->keys[0], first->keys[1], first->keys[2]};
  SortKey<T> greatest[3] = {};
  std::for_each(first, last, [&](const Entry<T>& entry) {
    TWINKERN_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      least[axis] = min(least[axis], entry.keys[axis]);
      greatest[axis] = max(greatest[axis], entry.keys[axis]);
    }
  });
  const Cutting<T> cutting(node, least, greatest);
  Entry<T>* above = partition_below(first, last, cutting.axis, cutting.middle);
  const auto leaves_below = static_cast<int>((above - first + leaf_bodies / 2 - 1) / leaf_bodies);
  const int leaf = std::clamp(node.first + leaves_below, cutting.earliest, cutting.latest);
  Entry<T>* wanted = first + (leaf - node.first) * leaf_bodies;
  // Usually only a few must cross, and a heap finds those with few surprises.
  const auto select = [](auto from, auto nth, auto to, const auto& order) {
    (nth - from) * 64 < to - from ? std::partial_sort(from, nth, to, order)
                                  : std::nth_element(from, nth, to, order);
  };
  const auto order = along<T>(cutting.axis);
  if (wanted > above) select(above, wanted, last, order);
  if (wanted < above) {
    select(std::reverse_iterator(above), std::reverse_iterator(wanted), std::reverse_iterator(first),
           [&](const Entry<T>& a, const Entry<T>& b) { return order(b, a); });
  }
  return leaf;
}

}  // namespace

template <class T>
int order_on_cpu(Executor& executor, const Points<T>& points, Node* nodes, int* order) {
  const auto storage = executor.scratch<Entry<T>>(points.count);
  Entry<T>* entries = storage.get();
  for (int i = 0; i < points.count; ++i) {
    const Body<T>& body = points.bodies[i];
    entries[i] = {{sort_key(body.x), sort_key(body.y), sort_key(body.z)}, i};
  }
  nodes[1] = {0, count_leaves(points.count), 0, 0};
  for (std::vector<int> level{1};;) {
    executor.report(0);
    parallel_for(executor, std::ssize(level), ceil_div(4096 * std::ssize(level), points.count),
                 [&](Index begin, Index end) {
                   for (Index i = begin; i < end; ++i) {
                     Node& node = nodes[level[i]];
                     Entry<T>* first = entries + Index{node.first} * leaf_bodies;
                     Entry<T>* last = entries + min(Index{node.last} * leaf_bodies, points.count);
                     if (node.last - node.first > 1) {
                       node.cut = cut(node, first, last);
                     } else {
                       std::sort(first, last, along<T>(0));
                       std::transform(first, last, order + (first - entries),
                                      [](const Entry<T>& entry) { return entry.number; });
                     }
                   }
                 });
    std::vector<int> next;
    for (const int number : level) {
      for (int side = 0; side < 2 && nodes[number].cut != 0; ++side)
        nodes[next.emplace_back(2 * nodes[number].cut + side)] = nodes[number].child(side);
    }
    if (next.empty()) return nodes[level[0]].level;
    level = std::move(next);
  }
}

template int order_on_cpu(Executor&, const Points<float>&, Node*, int*);
template int order_on_cpu(Executor&, const Points<double>&, Node*, int*);

}  // namespace twinkern::jobs::nbody
