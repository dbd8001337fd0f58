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

/// Without branches, which would be mispredicted half the time. A block at each end lists the entries that
/// are on the wrong side, and those change places, as in BlockQuicksort.
template <class T>
Entry<T>* partition_below(Entry<T>* first, Entry<T>* last, int axis, SortKey<T> middle) {
  constexpr int block = 64;
  std::uint8_t high[block], low[block];
  int highs = 0, lows = 0;
  while (last - first >= 2 * block) {
    for (int i = 0, end = highs == 0 ? block : 0; i < end; ++i) {
      high[highs] = static_cast<std::uint8_t>(i);
      highs += first[i].keys[axis] >= middle;
    }
    for (int i = 0, end = lows == 0 ? block : 0; i < end; ++i) {
      low[lows] = static_cast<std::uint8_t>(i);
      lows += last[-1 - i].keys[axis] < middle;
    }
    while (highs > 0 && lows > 0) std::swap(first[high[--highs]], last[-1 - low[--lows]]);
    if (highs == 0) first += block;
    if (lows == 0) last -= block;
  }
  Entry<T> rest[2 * block];
  int above = 0;
  for (const Entry<T>* next = first; next != last; ++next) {
    const Entry<T> entry = *next;
    *first = rest[above] = entry;
    first += entry.keys[axis] < middle;
    above += entry.keys[axis] >= middle;
  }
  std::copy_n(rest, above, first);
  return first;
}

/// An entry fills a SIMD register, whose last lane is of no use.
template <class T>
void find_bounds(InstructionSet set, const Entry<T>* first, const Entry<T>* last, SortKey<T> (&least)[3],
                 SortKey<T> (&greatest)[3]) {
  using Keys [[gnu::vector_size(sizeof(Entry<T>))]] = SortKey<T>;
  cpu::with_instruction_set(set, [&, first, last]() TWINKERN_INLINED {
    Keys low = ~Keys{};
    Keys high{};
    for (const Entry<T>* entry = first; entry != last; ++entry) {
      Keys keys;
      __builtin_memcpy(&keys, entry, sizeof(keys));
      low = keys < low ? keys : low;
      high = keys > high ? keys : high;
    }
    __builtin_memcpy(least, &low, sizeof(least));
    __builtin_memcpy(greatest, &high, sizeof(greatest));
  });
}

/// Writes the numbers of a leaf's entries in their order along x. Each counts those that come before it.
template <class T>
void sort_leaf(InstructionSet set, const Entry<T>* entries, int count, int* order) {
  cpu::with_instruction_set(set, [=]() TWINKERN_INLINED {
    SortKey<T> keys[leaf_bodies], numbers[leaf_bodies], ranks[leaf_bodies] = {};
    for (int i = 0; i < leaf_bodies; ++i) {
      keys[i] = entries[min(i, count - 1)].keys[0];
      numbers[i] = entries[min(i, count - 1)].number;
    }
    for (int j = 0; j < count; ++j) {
      const SortKey<T> key = keys[j], number = numbers[j];
      TWINKERN_SIMD
      for (int i = 0; i < leaf_bodies; ++i)
        ranks[i] += (key < keys[i]) | ((key == keys[i]) & (number < numbers[i]));
    }
    for (int i = 0; i < count; ++i) order[ranks[i]] = entries[i].number;
  });
}

/// Returns the leaf that the node is cut before.
template <class T>
int cut(InstructionSet set, const Node& node, Entry<T>* first, Entry<T>* last) {
  SortKey<T> least[3], greatest[3];
  find_bounds(set, first, last, least, greatest);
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
void order_on_cpu(Executor& executor, const Points<T>& points, Node* nodes, int* order) {
  const auto storage = executor.scratch<Entry<T>>(points.count);
  Entry<T>* entries = storage.get();
  for (int i = 0; i < points.count; ++i) {
    const Body<T>& body = points.bodies[i];
    entries[i] = {{sort_key(body.x), sort_key(body.y), sort_key(body.z)}, i};
  }
  nodes[1] = {0, count_leaves(points.count), 0, 0};
  for (std::vector<int> level{1}; !level.empty();) {
    executor.report(0);
    parallel_for(executor, std::ssize(level), ceil_div(4096 * std::ssize(level), points.count),
                 [&](Index begin, Index end) {
                   for (Index i = begin; i < end; ++i) {
                     Node& node = nodes[level[i]];
                     Entry<T>* first = entries + Index{node.first} * leaf_bodies;
                     Entry<T>* last = entries + min(Index{node.last} * leaf_bodies, points.count);
                     if (node.last - node.first > 1) {
                       node.cut = cut(executor.instruction_set(), node, first, last);
                     } else {
                       sort_leaf(executor.instruction_set(), first, static_cast<int>(last - first),
                                 order + (first - entries));
                     }
                   }
                 });
    std::vector<int> next;
    for (const int number : level) {
      for (int side = 0; side < 2 && nodes[number].cut != 0; ++side)
        nodes[next.emplace_back(2 * nodes[number].cut + side)] = nodes[number].child(side);
    }
    level = std::move(next);
  }
}

template void order_on_cpu(Executor&, const Points<float>&, Node*, int*);
template void order_on_cpu(Executor&, const Points<double>&, Node*, int*);

}  // namespace twinkern::jobs::nbody
