#include "nbody/tree/tree.hpp"

#include "core/errors.hpp"
#include "nbody/tree/walk.hpp"

namespace twinkern::jobs::nbody {

template <class T>
SortedPoints<T>::SortedPoints(Executor& executor, const Points<T>& unsorted)
    : order(executor.scratch<int>(unsorted.count)),
      bodies(executor.scratch<Body<T>>(unsorted.count)),
      spreads(unsorted.spreads != nullptr ? executor.scratch<T>(unsorted.count) : Scratch<T>()),
      points{bodies.get(), spreads.get(), unsorted.count} {
  if (unsorted.count > most_tree_bodies)
    bad_value(executor.operation(), "the tree takes at most ", most_tree_bodies, " bodies or targets, not ", unsorted.count);
  const Executor::Stage preparing(executor);
  const TreeShape shape(unsorted.count);
  on_device(
      executor, [&](auto& e) { order_on_cpu(e, unsorted.bodies, shape, order.get()); },
      [&](auto& e) { order_on_gpu(e, unsorted.bodies, shape, order.get()); });
  map(executor, {1, 1, unsorted.count}, Reorder<T>{unsorted, order.get(), bodies.get(), spreads.get()});
}

template <class T>
Tree<T>::Tree(Executor& executor, const Points<T>& sources, double theta)
    : shape_(sources.count), theta_(theta), sources_(executor, sources), cells_(executor.scratch<Cell<T>>(Index{2} << shape_.depth)) {
  const Executor::Stage preparing(executor);
  const auto moments = executor.scratch<Moments>(Index{2} << shape_.depth);
  for (int level = shape_.depth; level >= 0; --level)
    map(executor, {1, 1, Index{1} << level}, SumUp<T>{shape_, level, sources_.points, theta, moments.get(), cells_.get()});
}

template <class T>
void Tree<T>::sum(Executor& executor, const Summation<T>& sum) const {
  const SortedPoints<T> targets = sum.own_source == 0 ? sources_ : SortedPoints<T>(executor, sum.targets);
  Walk<T> walk{sum, shape_, cells_.get(), targets.order.get(), theta_};
  walk.sum.sources = sources_.points;
  walk.sum.targets = targets.points;
  on_device(
      executor, [&](auto& e) { walk_on_cpu(e, walk); }, [&](auto& e) { walk_on_gpu(e, walk); });
}

template class Tree<float>;
template class Tree<double>;

}  // namespace twinkern::jobs::nbody
