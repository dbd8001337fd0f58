#include "nbody/tree/tree.hpp"

#include "base/errors.hpp"
#include "nbody/tree/errors.hpp"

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
void Tree<T>::sum(Executor& executor, const Summation<T>& sum, const Ranks& ranks, const std::uint8_t* wanted,
                  bool refines) const {
  const SortedPoints<T> targets = sum.own_source == 0 ? sources_ : SortedPoints<T>(executor, sum.targets);
  const Index count = sum.targets.count;
  const Box each_leaf{1, 1, count_leaves(count)};
  const auto limits = executor.scratch<double>(each_leaf.x);
  const auto errors = executor.scratch<double>(each_leaf.x);
  const auto budget = executor.scratch<ErrorBudget>(1);
  Walk<T> walk{sum,    sources_.nodes.get(), cells_.get(), targets.order.get(),
               theta_, limits.get(),         errors.get()};
  walk.sum.sources = sources_.points;
  walk.sum.targets = targets.points;
  const LeafErrors leaves{count,        targets.order.get(),     sum.totals, errors.get(), limits.get(),
                          budget.get(), allowed_estimate(theta_)};
  const auto take_walk = [&] {
    on_device(
        executor, [&](auto& e) { walk_on_cpu(e, walk); }, [&](auto& e) { walk_on_gpu(e, walk); });
  };

  // Each rank's bits are added to the others' zeros.
  const bool shared = is_worth_sharing(ranks, sum);
  if (shared || wanted != nullptr) executor.fill_bytes(sum.totals, count, 0);
  map(executor, each_leaf, ChooseLeaves{leaves, wanted, shared ? ranks.rank : 0, shared ? ranks.count : 1});
  take_walk();
  const Executor::Stage finishing(executor, 1, 1);
  if (refines) {
    executor.fill_bytes(budget.get(), 1, 0);
    map(executor, each_leaf, AddErrors{leaves});
    if (shared) add_over_ranks(executor, ranks, &budget.get()->spent, 2);
    for (int walks = 1; walks < most_walks; ++walks) {
      map(executor, each_leaf, TightenLimits{leaves});
      take_walk();
    }
  }
  if (shared) add_over_ranks(executor, ranks, reinterpret_cast<std::uint64_t*>(sum.totals), 4 * count);
}

template struct SortedPoints<double>;
template class Tree<float>;
template class Tree<double>;

}  // namespace twinkern::jobs::nbody
