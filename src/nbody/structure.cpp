/// The density centre comes from each star's six nearest neighbours (Casertano and Hut, ApJ 298, 1985). The
/// core radius is Aarseth's form of theirs: sqrt(sum rho^2 r^2 / sum rho^2).
#include "nbody/structure.hpp"

#include <algorithm>

#include "nbody/cluster/group.hpp"
#include "nbody/tree/nearest.hpp"

namespace twinkern::jobs::nbody {
namespace {

using cluster::Point;
using cluster::Vec;

/// The bodies that have mass.
struct Stars {
  Index count() const { return std::ssize(numbers); }
  double mass(Index i) const { return bodies.masses[numbers[i]]; }
  Vec position(Index i) const { return bodies.position(numbers[i]); }
  Point point(Index i, double G) const { return {G * mass(i), position(i), bodies.velocity(numbers[i])}; }
  double softening(Index i) const { return bodies.softening(numbers[i]); }

  const HostBodies& bodies;
  std::vector<Index> numbers;
  std::vector<Nearest> nearest;
};

/// Relative to the greatest. Empty where there are too few stars, or all are in heaps at single points.
std::vector<double> densities_of(const Stars& stars) {
  std::vector<double> densities(stars.count());
  for (Index i = 0; i < stars.count(); ++i) {
    const auto [squared, furthest] = stars.nearest[i].back();
    if (furthest < 0) return {};
    double mass = 0;
    for (std::size_t k = 0; k + 1 < Nearest().size(); ++k) mass += stars.mass(stars.nearest[i][k].number);
    densities[i] = squared > 0 ? mass / (squared * square_root(squared)) : 0;
  }
  const double greatest = std::ranges::max(densities);
  if (!(greatest > 0)) return {};
  for (double& density : densities) density /= greatest;
  return densities;
}

template <class Weight>
Vec mean_position(const Stars& stars, const Weight& weight) {
  Vec sum = Vec::zero();
  double total = 0;
  for (Index i = 0; i < stars.count(); ++i) {
    sum = sum.plus(weight(i), stars.position(i));
    total += weight(i);
  }
  return sum * (1 / total);
}

std::vector<double> lagrangian_radii(const Stars& stars, const Vec& centre,
                                     const std::vector<double>& fractions) {
  // The radius squared, and the mass within it.
  std::vector<std::pair<double, double>> shells(stars.count());
  for (Index i = 0; i < stars.count(); ++i)
    shells[i] = {(stars.position(i) - centre).squared(), stars.mass(i)};
  std::ranges::sort(shells);
  for (Index i = 1; i < stars.count(); ++i) shells[i].second += shells[i - 1].second;
  std::vector<double> radii;
  radii.reserve(fractions.size());
  for (const double fraction : fractions) {
    // Half of 100 equal stars is 50 of them, however the sum has rounded.
    const double mass = fraction * shells.back().second * (1 - 0x1p-36);
    radii.push_back(
        square_root(std::ranges::lower_bound(shells, mass, {}, &std::pair<double, double>::second)->first));
  }
  return radii;
}

/// 2/3 of the mean kinetic energy about the centre of mass. The points' `gm` are masses.
double temperature_of(const std::vector<Point>& points) {
  Point whole = points[0];
  for (std::size_t i = 1; i < points.size(); ++i) whole = cluster::centre_of_mass(whole, points[i]);
  double twice_kinetic = 0;
  for (const Point& point : points) twice_kinetic += point.gm * (point.v - whole.v).squared();
  return twice_kinetic / (3 * static_cast<double>(points.size()));
}

std::vector<Binary> binaries_of(const Stars& stars, double G) {
  std::vector<Binary> binaries;
  std::vector<Point> centres;
  std::vector<bool> paired(stars.count());
  for (Index i = 0; i < stars.count(); ++i) {
    if (paired[i]) continue;
    centres.push_back(stars.point(i, 1));
    const Index j = stars.nearest[i][0].number;
    if (j < i || stars.nearest[j][0].number != i || !(G > 0)) continue;
    const cluster::TwoBody orbit(stars.point(i, G), stars.point(j, G));
    const double third = min(stars.nearest[i][1].distance_squared, stars.nearest[j][1].distance_squared);
    if (!(orbit.apocentre() < square_root(third) &&
          orbit.axis() > max(stars.softening(i), stars.softening(j))))
      continue;
    paired[j] = true;
    centres.back() = cluster::centre_of_mass(centres.back(), stars.point(j, 1));
    const double energy = G * stars.mass(i) * (stars.mass(j) / (2 * orbit.axis()));
    binaries.push_back({stars.numbers[i], stars.numbers[j], orbit.axis(), orbit.eccentricity(), energy});
  }
  std::ranges::stable_sort(binaries, std::greater(), &Binary::hardness);
  const double kT = temperature_of(centres);
  for (Binary& binary : binaries) binary.hardness /= kT;
  return binaries;
}

}  // namespace

Structure structure_of(Executor& executor, const HostBodies& bodies, double G,
                       const std::vector<double>& fractions) {
  Stars stars{bodies};
  std::vector<Body<double>> points;
  for (Index i = 0; i < bodies.count(); ++i) {
    if (bodies.masses[i] == 0) continue;
    stars.numbers.push_back(i);
    const auto [x, y, z] = bodies.position(i);
    points.push_back({x, y, z, bodies.masses[i]});
  }
  if (points.empty())
    return {{not_a_number, not_a_number, not_a_number},
            not_a_number,
            std::vector(fractions.size(), not_a_number)};
  stars.nearest = find_nearest(executor, points);

  const std::vector<double> densities = densities_of(stars);
  const Vec centre =
      mean_position(stars, [&](Index i) { return densities.empty() ? stars.mass(i) : densities[i]; });
  double moment = 0;
  double weight = 0;
  for (Index i = 0; i < std::ssize(densities); ++i) {
    moment += densities[i] * densities[i] * (stars.position(i) - centre).squared();
    weight += densities[i] * densities[i];
  }
  return {{centre.x, centre.y, centre.z},
          densities.empty() ? not_a_number : square_root(moment / weight),
          lagrangian_radii(stars, centre, fractions),
          binaries_of(stars, G)};
}

}  // namespace twinkern::jobs::nbody
