#include "nbody/ensemble/system.hpp"

#include <algorithm>
#include <numeric>

namespace twinkern::jobs::nbody {
namespace {

std::vector<Index> all_slots(const System& system) {
  std::vector<Index> slots(system.count());
  std::iota(slots.begin(), slots.end(), 0);
  return slots;
}

/// For each source, its mass over that of itself and all before it.
std::vector<double> shares_of(const System& system) {
  std::vector<double> shares(system.sources);
  double inside = 0;
  for (Index i = 0; i < system.sources; ++i) {
    inside += system.at(row::mass, i);
    shares[i] = system.at(row::mass, i) / inside;
  }
  return shares;
}

/// The slot of the outermost source that a body orbits.
Index level_of(const System& system, Index slot) {
  return slot < system.sources ? slot - 1 : static_cast<Index>(system.at(row::hierarchy, slot));
}

}  // namespace

double cube_root(double x) {
  if (x == 0) return 0;
  double root = power_of_two(exponent_of(x) / 3);
  for (int i = 0; i < 8; ++i) root = (2 * root + x / (root * root)) / 3;
  return root;
}

void System::keep(const std::vector<Index>& slots) {
  const int height = system_rows(clock.integrator);
  std::vector<double> kept;
  kept.reserve(height * slots.size());
  for (int number = 0; number < height; ++number) {
    for (const Index slot : slots) kept.push_back(at(number, slot));
  }
  std::vector<Index> kept_ids(slots.size());
  std::ranges::transform(slots, kept_ids.begin(), [&](Index slot) { return ids[slot]; });
  rows = std::move(kept);
  ids = std::move(kept_ids);
  for (sources = 0; sources < count() && at(row::mass, sources) > 0;) ++sources;
}

void System::sort_by_id() {
  std::vector<Index> slots = all_slots(*this);
  std::ranges::sort(slots, {}, [&](Index slot) { return std::pair(at(row::mass, slot) == 0, ids[slot]); });
  keep(slots);
}

Index System::heaviest() const {
  return std::max_element(rows.begin(), rows.begin() + sources) - rows.begin();
}

void to_jacobi(System& system) {
  const Index central = system.heaviest();
  const Vector<double> centre = system.vector(row::position, central);
  const auto distance = [&](Index slot) { return (system.vector(row::position, slot) - centre).squared(); };
  std::vector<Index> slots = all_slots(system);
  std::sort(slots.begin(), slots.begin() + system.sources, [&](Index a, Index b) {
    return std::tuple(a != central, distance(a), a) < std::tuple(b != central, distance(b), b);
  });
  system.keep(slots);

  for (Index i = 0; i < system.count(); ++i) {
    double& hierarchy = system.at(row::hierarchy, i);
    hierarchy = cube_root(system.at(row::mass, i) / (3 * system.at(row::mass, 0)));
    for (Index j = 1; i >= system.sources && j < system.sources && distance(j) < distance(i); ++j)
      ++hierarchy;
  }
  const std::vector<double> shares = shares_of(system);
  for (const int first : {row::position, row::velocity}) {
    const Vector<double> of_central = system.vector(first, 0);
    std::vector centres(system.sources, Vector<double>::zero());
    for (Index i = 1; i < system.count(); ++i) {
      const Vector<double> relative = (system.vector(first, i) - of_central) - centres[level_of(system, i)];
      system.set(first, i, relative);
      if (i < system.sources) centres[i] = centres[i - 1].plus(shares[i], relative);
    }
    system.set(first, 0, of_central + centres.back());
  }
}

void from_jacobi(System& system) {
  const std::vector<double> shares = shares_of(system);
  for (const int first : {row::position, row::velocity}) {
    std::vector centres(system.sources, Vector<double>::zero());
    for (Index i = 1; i < system.sources; ++i)
      centres[i] = centres[i - 1].plus(shares[i], system.vector(first, i));
    const Vector<double> of_central = system.vector(first, 0) - centres.back();
    system.set(first, 0, of_central);
    for (Index i = 1; i < system.count(); ++i)
      system.set(first, i, of_central + (centres[level_of(system, i)] + system.vector(first, i)));
  }
}

}  // namespace twinkern::jobs::nbody
