/// Thin electrodes can cross where no line of a grid passes. So the places where they might are tried first.
#include <algorithm>

#include "base/errors.hpp"
#include "poisson/geometry/scene.hpp"

namespace twinkern::electrostatics {
namespace {

/// How far along each of two segments they are nearest.
std::pair<double, double> nearest_parts(const Vec& apart, const Vec& first, const Vec& second) {
  const auto part = [](double reach, double whole) {
    return whole > 0 ? std::clamp(reach / whole, 0.0, 1.0) : 0;
  };
  const Vec normal = cross(first, second);
  const double guess = part(dot(cross(apart, second), normal), dot(normal, normal));
  const double of_second = part(dot(guess * first - apart, second), dot(second, second));
  return {part(dot(apart + of_second * second, first), dot(first, first)), of_second};
}

/// Calls `f(point)` for places where a rod of one body may be in another.
template <class F>
void for_each_suspect(const Body& body, const Body& other, int rank, double tolerance, const F& f) {
  const auto within = [&](Vec point, const Bounds& bounds) {
    for (int axis = 0; axis < rank; ++axis)
      point[axis] = min(max(point[axis], bounds.low[axis]), bounds.high[axis]);
    return point;
  };
  for (const Wire& rod : body.solid->rods) {
    const Vec from = rod.from + body.shifts[0], run = rod.to - rod.from;
    f(within(from, other.bounds));
    f(within(from + run, other.bounds));
    for (int axis = 0; axis < rank; ++axis) {
      for (const double plane : {other.bounds.low[axis], other.bounds.high[axis]}) {
        const double part = run[axis] == 0 ? 0 : (plane - from[axis]) / run[axis];
        if (part > 0 && part < 1) f(within(from + part * run, other.bounds));
      }
    }
    for (const Wire& theirs : other.solid->rods) {
      // The side of a polygon stands for a wall along z.
      const bool is_wall = theirs.radius == 0;
      const auto seen = [&](const Vec& v) { return Vec{v[0], v[1], is_wall ? 0 : v[2]}; };
      const Vec apart = theirs.from + other.shifts[0] - from, their_run = theirs.to - theirs.from;
      const auto [part, their_part] = nearest_parts(seen(apart), seen(run), their_run);
      const Vec gap = seen(apart + their_part * their_run - part * run);
      const double reach = rod.radius + theirs.radius;
      if (length(gap) > reach + tolerance) continue;
      f(within(within(from + part * run + (reach > 0 ? rod.radius / reach : 0) * gap, body.bounds),
               other.bounds));
    }
  }
}

}  // namespace

void Scene::check_may_touch(int first, int second, const Vec& at) const {
  if (first == second || second >= electrodes || potentials[first] == potentials[second]) return;
  bad_value(operation, names[first], " and ", names[second], " overlap or touch at ",
            describe_place(at, rank),
            floats(first) || floats(second) ? ", and one floats; move them apart, or make them one electrode"
                                            : " but have different potentials; move them apart");
}

void Scene::check_crossings(Executor& executor) const {
  std::vector<const Body*> metal;
  for (const Body& body : bodies) {
    if (body.conducts() && !body.outside) metal.push_back(&body);
  }
  std::ranges::stable_sort(metal, {}, [](const Body* body) { return body->bounds.low[0]; });
  std::vector<Chord> chords;
  for (auto next = metal.begin(); next != metal.end();) {
    const Body& first = **next++;
    for (auto later = next; later != metal.end() && (*later)->bounds.low[0] <= first.bounds.high[0];
         ++later) {
      const Body& second = **later;
      if (!first.bounds.meets(second.bounds, rank, 0) || first.conductor == second.conductor ||
          potentials[first.conductor] == potentials[second.conductor])
        continue;
      const auto check = [&](const Vec& point) {
        const auto holds = [&](const Body& body) {
          return body.holds(point, 0, tolerance, chords) || body.holds(point, 1, tolerance, chords);
        };
        if (domain.meets({point, point}, rank, tolerance) && holds(first) && holds(second))
          check_may_touch(min(first.conductor, second.conductor), max(first.conductor, second.conductor),
                          point);
      };
      for_each_suspect(first, second, rank, tolerance, check);
      for_each_suspect(second, first, rank, tolerance, check);
    }
    executor.report(0);
  }
}

}  // namespace twinkern::electrostatics
