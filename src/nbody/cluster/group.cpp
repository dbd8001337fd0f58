#include "nbody/cluster/group.hpp"

namespace twinkern::jobs::nbody::cluster {

Point centre_of_mass(const Point& a, const Point& b) {
  const double share = b.gm / (a.gm + b.gm);
  return {a.gm + b.gm, a.x + (b.x - a.x) * share, a.v + (b.v - a.v) * share};
}

Point centre(Members& members) {
  Point whole = members[0];
  for (std::size_t i = 1; i < members.size(); ++i) {
    if (whole.gm + members[i].gm > 0) whole = centre_of_mass(whole, members[i]);
  }
  for (Member& member : members) {
    member.x = member.x - whole.x;
    member.v = member.v - whole.v;
  }
  return whole;
}

TwoBody::TwoBody(const Point& a, const Point& b) : gm(a.gm + b.gm) {
  const Vec x = b.x - a.x;
  const Vec v = b.v - a.v;
  distance = square_root(x.squared());
  speed_squared = v.squared();
  binding = 2 * gm / distance - speed_squared;
  momentum_squared = x.cross(v).squared();
  recedes = x.dot(v) > 0;
}

Clump join(const Clump& a, const Clump& b) {
  const TwoBody orbit(a, b);
  return {centre_of_mass(a, b), min(orbit.apocentre(), 1.5 * orbit.distance) + max(a.extent, b.extent) / 2};
}

Hierarchy::Hierarchy(const Members& members) {
  nodes.reserve(2 * members.size() - 1);
  for (const Member& member : members) nodes.push_back({{member}});
  while (nodes.size() < 2 * members.size() - 1) {
    const int count = static_cast<int>(nodes.size());
    int first = -1;
    int second = -1;
    double least = infinity;
    for (int i = 0; i < count; ++i) {
      for (int j = i + 1; j < count && nodes[i].parent < 0; ++j) {
        if (nodes[j].parent >= 0 || nodes[i].gm + nodes[j].gm == 0) continue;
        const double squared = (nodes[j].x - nodes[i].x).squared();
        if (first >= 0 && !(squared < least)) continue;
        least = squared;
        first = i;
        second = j;
      }
    }
    nodes[first].parent = nodes[second].parent = count;
    nodes.push_back({join(nodes[first], nodes[second]), {first, second}, -1, {nodes[first], nodes[second]}});
  }
}

bool Hierarchy::descends(int node, int ancestor) const {
  while (node >= 0 && node != ancestor) node = nodes[node].parent;
  return node == ancestor;
}

}  // namespace twinkern::jobs::nbody::cluster
