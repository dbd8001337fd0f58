#include "nbody/tree/tree.hpp"

#include "base/errors.hpp"
#include "nbody/tree/walk.hpp"

namespace twinkern::jobs::nbody {

template <class T>
SortedPoints<T>::SortedPoints(Executor& executor, const Points<T>& unsorted)
    : nodes(executor.scratch<Node>(Index{2} * count_leaves(unsorted.count))),
      order(executor.scratch<int>(unsorted.count)) {
  if (unsorted.count > most_tree_bodies)
    bad_value(executor.operation(), "the tree takes at most ", most_tree_bodies, " bodies or targets, not ",
              unsorted.count);
  const Executor::Stage preparing(executor);
  on_device(
      executor, [&](auto& e) { order_on_cpu(e, unsorted, nodes.get(), order.get()); },
      [&](auto& e) { order_on_gpu(e, unsorted, nodes.get(), order.get()); });
  bodies = executor.scratch<Body<T>>(unsorted.count);
  if (unsorted.softening_terms != nullptr) softening_terms = executor.scratch<T>(unsorted.count);
  points = {bodies.get(), softening_terms.get(), unsorted.count};
  map(executor, {1, 1, unsorted.count},
      Reorder<T>{unsorted, order.get(), bodies.get(), softening_terms.get()});
  const int leaves = count_leaves(unsorted.count);
  links = executor.scratch<Links>(leaves);
  branches = executor.scratch<int>(leaves);
  branch_count = executor.scratch<std::uint64_t>(1);
  executor.fill_bytes(branch_count.get(), 1, 0);
  map(executor, {1, 1, 2 * leaves - 1}, Link{nodes.get(), links.get(), branches.get(), branch_count.get()});
}

template <class T>
Tree<T>::Tree(Executor& executor, const Points<T>& sources, double theta)
    : theta_(theta), sources_(executor, sources) {
  const Executor::Stage preparing(executor);
  const Index nodes = Index{2} * count_leaves(sources.count);
  const auto moments = executor.scratch<Moments>(nodes);
  cells_ = executor.scratch<Cell<T>>(nodes);
  map(executor, {1, 1, nodes / 2}, SumUp<T>{sources_.links.get(), sources_.points, moments.get()});
  map(executor, {1, 1, nodes - 1}, MakeCells<T>{sources_.nodes.get(), moments.get(), theta, cells_.get()});
}

template <class T>
void Tree<T>::sum(Executor& executor, const Summation<T>& sum, const Ranks& ranks, const std::uint8_t* wanted,
                  bool refines) const {
  const SortedPoints<T> targets = sum.own_source == 0 ? sources_ : SortedPoints<T>(executor, sum.targets);
  const Index count = sum.targets.count;
  const Box each_leaf{1, 1, count_leaves(count)};
  const auto errors = executor.scratch<LeafError>(each_leaf.x);
  const auto budget = executor.scratch<ErrorBudget>(1);
  const auto branches = executor.scratch<Branch<T>>(each_leaf.x);
  const auto near_nodes = executor.scratch<int>(each_leaf.x * near_nodes_of_leaf);
  Walk<T> walk{sum,
               sources_.nodes.get(),
               cells_.get(),
               {targets.nodes.get(), targets.links.get(), targets.branches.get(), targets.branch_count.get(),
                targets.order.get()},
               theta_,
               branches.get(),
               near_nodes.get(),
               {count, errors.get(), budget.get(), allowed_estimate(theta_), refines}};
  walk.sum.sources = sources_.points;
  walk.sum.targets = targets.points;
  const auto take_walk = [&] {
    on_device(
        executor, [&](auto& e) { walk_on_cpu(e, walk); }, [&](auto& e) { walk_on_gpu(e, walk); });
  };

  // Each rank's bits are added to the others' zeros.
  const bool shared = is_worth_sharing(ranks, sum);
  if (shared || wanted != nullptr) executor.fill_bytes(sum.totals, count, 0);
  if (wanted != nullptr) executor.fill_bytes(budget.get(), 1, 0);
  map(executor, each_leaf,
      ChooseLeaves{walk.control, targets.links.get(), targets.order.get(), wanted, shared ? ranks.rank : 0,
                   shared ? ranks.count : 1});
  {
    const Executor::Stage preparing(executor);
    on_device(
        executor, [&](auto& e) { walk_branches_on_cpu(e, walk); },
        [&](auto& e) { walk_branches_on_gpu(e, walk); });
  }
  take_walk();
  const Executor::Stage finishing(executor, 1, 1);
  if (refines) {
    if (shared) add_over_ranks(executor, ranks, &budget.get()->spent, 1);
    walk.control.second = true;
    take_walk();
  }
  if (shared) add_over_ranks(executor, ranks, reinterpret_cast<std::uint64_t*>(sum.totals), 4 * count);
}

template struct SortedPoints<double>;
template class Tree<float>;
template class Tree<double>;

}  // namespace twinkern::jobs::nbody
