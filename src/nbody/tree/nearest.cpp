#include "nbody/tree/nearest.hpp"

#include "nbody/tree/tree.hpp"

namespace twinkern::jobs::nbody {
namespace {

struct Bounds {
  double least[3] = {infinity, infinity, infinity}, greatest[3] = {-infinity, -infinity, -infinity};

  static Bounds of(const Body<double>& point) {
    return {{point.x, point.y, point.z}, {point.x, point.y, point.z}};
  }

  void include(const Bounds& other) {
    for (int axis = 0; axis < 3; ++axis) {
      least[axis] = min(least[axis], other.least[axis]);
      greatest[axis] = max(greatest[axis], other.greatest[axis]);
    }
  }

  double distance_squared(const Body<double>& point) const {
    const auto gap = [&](int axis, double at) {
      return max(max(least[axis] - at, at - greatest[axis]), 0.0);
    };
    return gap(0, point.x) * gap(0, point.x) + gap(1, point.y) * gap(1, point.y) +
           gap(2, point.z) * gap(2, point.z);
  }
};

class Search {
 public:
  Search(Executor& executor, const std::vector<Body<double>>& points)
      : sorted_(executor, {points.data(), nullptr, std::ssize(points)}),
        bounds_(2 * count_leaves(std::ssize(points))) {
    bound(1);
  }

  int number(Index place) const { return sorted_.order.get()[place]; }

  /// Improves the neighbours of the point at a place in the tree's order by those under a node.
  void visit(int node, Index place, Nearest& nearest) const {
    const Body<double>& point = sorted_.points.bodies[place];
    if (const int cut = sorted_.nodes.get()[node].cut; cut != 0) {
      const double gaps[2] = {bounds_[2 * cut].distance_squared(point),
                              bounds_[2 * cut + 1].distance_squared(point)};
      const int nearer = gaps[1] < gaps[0] ? 1 : 0;
      for (const int side : {nearer, 1 - nearer}) {
        if (gaps[side] < nearest.back().distance_squared) visit(2 * cut + side, place, nearest);
      }
      return;
    }
    for (auto [i, end] = places_of(node); i < end; ++i) {
      const Body<double>& other = sorted_.points.bodies[i];
      const double x = other.x - point.x, y = other.y - point.y, z = other.z - point.z;
      const double squared = x * x + y * y + z * z;
      if (!(squared < nearest.back().distance_squared) || i == place) continue;
      std::size_t rank = nearest.size() - 1;
      for (; rank > 0 && squared < nearest[rank - 1].distance_squared; --rank)
        nearest[rank] = nearest[rank - 1];
      nearest[rank] = {squared, number(i)};
    }
  }

 private:
  std::pair<Index, Index> places_of(int leaf_node) const {
    const Index first = Index{sorted_.nodes.get()[leaf_node].first} * leaf_bodies;
    return {first, min(first + leaf_bodies, sorted_.points.count)};
  }

  const Bounds& bound(int node) {
    if (const int cut = sorted_.nodes.get()[node].cut; cut != 0) {
      for (int side = 0; side < 2; ++side) bounds_[node].include(bound(2 * cut + side));
    } else {
      for (auto [i, end] = places_of(node); i < end; ++i)
        bounds_[node].include(Bounds::of(sorted_.points.bodies[i]));
    }
    return bounds_[node];
  }

  SortedPoints<double> sorted_;
  std::vector<Bounds> bounds_;
};

}  // namespace

std::vector<Nearest> find_nearest(Executor& executor, const std::vector<Body<double>>& points) {
  const Search search(executor, points);
  std::vector<Nearest> found(points.size());
  parallel_for(executor, std::ssize(points), 1024, [&](Index begin, Index end) {
    for (Index place = begin; place < end; ++place) search.visit(1, place, found[search.number(place)]);
  });
  return found;
}

}  // namespace twinkern::jobs::nbody
