/// Each level selects the median of each of its nodes.
#include <algorithm>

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

template <class T>
void halve(Entry<T>* first, Entry<T>* middle, Entry<T>* last) {
  if (first == middle || middle == last) return;
  SortKey<T> least[3] = {first->keys[0], first->keys[1], first->keys[2]};
  SortKey<T> greatest[3] = {};
  std::for_each(first, last, [&](const Entry<T>& entry) {
    TWINKERN_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      least[axis] = lesser(least[axis], entry.keys[axis]);
      greatest[axis] = greater(greatest[axis], entry.keys[axis]);
    }
  });
  std::nth_element(first, middle, last, along<T>(longest_axis<T>(least, greatest)));
}

}  // namespace

template <class T>
void order_on_cpu(Executor& executor, const Body<T>* bodies, const TreeShape& shape, int* order) {
  const auto storage = executor.scratch<Entry<T>>(shape.count);
  Entry<T>* entries = storage.get();
  for (int i = 0; i < shape.count; ++i) entries[i] = {{sort_key(bodies[i].x), sort_key(bodies[i].y), sort_key(bodies[i].z)}, i};
  for (int level = 0; level <= shape.depth; ++level) {
    executor.report(0);
    parallel_for(executor, Index{1} << level, ceil_div(Index{4096} << level, shape.count), [&](Index begin, Index end) {
      for (auto j = static_cast<int>(begin); j < end; ++j) {
        const int first = shape.first_body(level, j);
        const int last = shape.first_body(level, j + 1);
        if (level < shape.depth) {
          halve(entries + first, entries + shape.first_body(level + 1, 2 * j + 1), entries + last);
        } else {
          std::sort(entries + first, entries + last, along<T>(0));
          for (int i = first; i < last; ++i) order[i] = entries[i].number;
        }
      }
    });
  }
}

template void order_on_cpu(Executor&, const Body<float>*, const TreeShape&, int*);
template void order_on_cpu(Executor&, const Body<double>*, const TreeShape&, int*);

}  // namespace twinkern::jobs::nbody
