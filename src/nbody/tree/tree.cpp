#include "nbody/tree/tree.hpp"

#include "base/errors.hpp"
#include "nbody/tree/walk.hpp"

namespace twinkern::jobs::nbody {

template <class T>
SortedPoints<T>::SortedPoints(Executor& executor, const Points<T>& unsorted)
    : nodes(executor.scratch<Node>(Index{2} * count_leaves(unsorted.count))),
      order(executor.scratch<int>(unsorted.count)),
      bodies(executor.scratch<Body<T>>(unsorted.count)),
      spreads(unsorted.spreads != nullptr ? executor.scratch<T>(unsorted.count) : Scratch<T>()),
      points{bodies.get(), spreads.get(), unsorted.count} {
  if (unsorted.count > most_tree_bodies)
    bad_value(executor.operation(), "the tree takes at most ", most_tree_bodies, " bodies or targets, not ",
              unsorted.count);
  const Executor::Stage preparing(executor);
  on_device(
      executor, [&](auto& e) { depth = order_on_cpu(e, unsorted, nodes.get(), order.get()); },
      [&](auto& e) { depth = order_on_gpu(e, unsorted, nodes.get(), order.get()); });
  map(executor, {1, 1, unsorted.count}, Reorder<T>{unsorted, order.get(), bodies.get(), spreads.get()});
}

template <class T>
Tree<T>::Tree(Executor& executor, const Points<T>& sources, double theta)
    : theta_(theta), sources_(executor, sources) {
  const Executor::Stage preparing(executor);
  const Index nodes = Index{2} * count_leaves(sources.count);
  const auto moments = executor.scratch<Moments>(nodes);
  cells_ = executor.scratch<Cell<T>>(nodes);
  for (int level = sources_.depth; level >= 0; --level)
    map(executor, {1, 1, nodes - 1},
        SumUp<T>{sources_.nodes.get(), level, sources_.points, theta, moments.get(), cells_.get()});
}

template <class T>
void Tree<T>::sum(Executor& executor, const Summation<T>& sum) const {
  const SortedPoints<T> targets = sum.own_source == 0 ? sources_ : SortedPoints<T>(executor, sum.targets);
  Walk<T> walk{sum, sources_.nodes.get(), cells_.get(), targets.order.get(), theta_};
  walk.sum.sources = sources_.points;
  walk.sum.targets = targets.points;
  on_device(
      executor, [&](auto& e) { walk_on_cpu(e, walk); }, [&](auto& e) { walk_on_gpu(e, walk); });
}

template class Tree<float>;
template class Tree<double>;

}  // namespace twinkern::jobs::nbody
