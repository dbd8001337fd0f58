/// A binary that nothing perturbs follows Kepler's solution, also when it is part of a larger group, where it
/// then counts as one member.
#include "nbody/cluster/inner_motion.hpp"

#include <algorithm>

namespace twinkern::jobs::nbody::cluster {
namespace {

/// For a node whose children are two members.
bool is_unperturbed(const Hierarchy& tree, int number, const Tides& tides, double duration,
                    double least_tide) {
  const Hierarchy::Node& pair = tree.nodes[number];
  if (!pair.orbit.is_bound() || !tides.external.empty()) return false;
  const auto is_beyond_reach = [&](double distance, double gm) {
    return distance * distance * distance > tidal_reach_cubed(2 * pair.orbit.axis(), pair.gm, gm, least_tide);
  };
  for (int node = number; tree.nodes[node].parent >= 0; node = tree.nodes[node].parent) {
    const Hierarchy::Node& parent = tree.nodes[tree.nodes[node].parent];
    const Hierarchy::Node& other = tree.child(parent, parent.children[0] == node ? 1 : 0);
    // A bound companion counts at its pericentre, so that the answer is the same all round its orbit.
    double nearest = parent.orbit.pericentre();
    if (!parent.orbit.is_bound())
      nearest = max(nearest, parent.orbit.distance - 2 * duration * square_root(parent.orbit.speed_squared));
    if (!is_beyond_reach(nearest - 2 * (other.extent + tree.nodes[node].extent), other.gm)) return false;
  }
  return std::ranges::all_of(tides.perturbers, [&](const Perturber& perturber) {
    return is_beyond_reach(square_root(perturber.path.terms[0].squared()) / 2, perturber.gm);
  });
}

}  // namespace

bool advance_members(InstructionSet set, Members& members, Tides& tides, double duration,
                     const Accuracy& accuracy) {
  if (members.size() == 2 && tides.empty()) {
    follow_kepler(set, members, duration);
    return is_finite(members[0].x.squared() + members[1].x.squared());
  }
  const Hierarchy tree(members);
  const int count = static_cast<int>(members.size());
  for (int number = count; number + 1 < std::ssize(tree.nodes); ++number) {
    const auto [first, second] = tree.nodes[number].children;
    if (second >= count || !is_unperturbed(tree, number, tides, duration, accuracy.least_tide)) continue;
    Members pair{members[first], members[second]};
    static_cast<Point&>(members[first]) = centre(pair);
    members.erase(members.begin() + second);
    if (!advance_members(set, members, tides, duration, accuracy)) return false;
    follow_kepler(set, pair, duration);
    for (Member& member : pair) {
      member.x = member.x + members[first].x;
      member.v = member.v + members[first].v;
    }
    members[first] = pair[0];
    members.insert(members.begin() + second, pair[1]);
    return true;
  }
  return follow_chain(set, members, tides, duration, accuracy.tolerance);
}

}  // namespace twinkern::jobs::nbody::cluster
