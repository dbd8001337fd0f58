#include "nbody/measures.hpp"

#include <algorithm>

#include "nbody/external.hpp"
#include "nbody/forces.hpp"
#include "reduce/ordered_sum.hpp"

namespace twinkern::jobs::nbody {
namespace {

/// Above this, a simulation by the tree finds its energy by the tree.
constexpr Index most_for_direct_energy = 8192;

/// The tree of reduce/ordered_sum.hpp for plain numbers.
struct Addition {
  using Sum = double;
  static Sum zero() { return 0; }
  static Sum merge(Sum a, Sum b) { return a + b; }
};

template <class Term>
double sum_over(Index count, const Term& term) {
  const Addition addition;
  SumTree sum(addition);
  for (Index i = 0; i < count; ++i) sum.add(term(i));
  return sum.take_total();
}

/// For each axis, the sum of `term(position, velocity, axis)` times the mass.
template <class Term>
std::array<double, 3> moment(const HostBodies& bodies, const Term& term) {
  const auto along = [&](int k) {
    return sum_over(bodies.count(), [&](Index i) {
      return bodies.masses[i] * term(&bodies.positions[3 * i], &bodies.velocities[3 * i], k);
    });
  };
  return {along(0), along(1), along(2)};
}

double added_energy(const SimulationOptions& options, const HostBodies& bodies) {
  const std::vector<External> externals = externals_of(options);
  const Index central = std::ranges::max_element(bodies.masses) - bodies.masses.begin();
  return sum_over(bodies.count(), [&](Index i) {
    if (bodies.masses[i] == 0) return 0.0;
    double potential = 0;
    for (const External& external : externals) potential += external.potential(bodies.position(i));
    if (options.relativity && i != central) {
      const double strength = options.G * bodies.masses[central] / *options.relativity;
      const double softening_term = (bodies.softening(i) * bodies.softening(i) +
                                     bodies.softening(central) * bodies.softening(central)) /
                                    2;
      potential -= 3 * strength * strength /
                   ((bodies.position(i) - bodies.position(central)).squared() + softening_term);
    }
    return bodies.masses[i] * potential;
  });
}

}  // namespace

ForceOptions energy_approach(const SimulationOptions& options, Index count) {
  return {.method = count > most_for_direct_energy ? options.method : GravityMethod::direct,
          .theta = options.theta * 0.75,
          .ranks = options.ranks,
          .refines = false};
}

Energy energy_of(Executor& executor, const SimulationOptions& options, const HostBodies& bodies) {
  const Executor::Scope scope(executor);
  const Index count = bodies.count();
  const auto [xx, yy, zz] =
      moment(bodies, [](const double* /*x*/, const double* v, int k) { return v[k] * v[k]; });
  const Values softening = bodies.softenings.empty()
                               ? Values(bodies.common_softening)
                               : Values(ConstArrayView(bodies.softenings.data(), {count}));
  const ParticleSet particle_set =
      make_particle_set(executor, {bodies.masses.data(), {count}}, softening, options.G);
  const ConstArrayView positions =
      dense_input(executor, {bodies.positions.data(), {count, 3}}, DType::float64);
  const ArrayView potentials = executor.temporary({count}, DType::float64);
  Forces<double>(executor, particle_set, energy_approach(options, count),
                 static_cast<const double*>(positions.data))
      .evaluate_checked(executor.scratch<double>(3 * count).get(), static_cast<double*>(potentials.data));
  const auto depths = executor.download_all<double>(potentials);
  Energy energy{(xx + yy + zz) / 2,
                sum_over(count, [&](Index i) { return bodies.masses[i] * depths[i]; }) / 2};
  if (options.relativity || !options.external.empty()) energy.potential += added_energy(options, bodies);
  return energy;
}

std::array<double, 3> momentum_of(const HostBodies& bodies) {
  return moment(bodies, [](const double* /*x*/, const double* v, int k) { return v[k]; });
}

std::array<double, 3> angular_momentum_of(const HostBodies& bodies) {
  return moment(bodies, [](const double* x, const double* v, int k) {
    return x[(k + 1) % 3] * v[(k + 2) % 3] - x[(k + 2) % 3] * v[(k + 1) % 3];
  });
}

void subtract_mean(const double* masses, double* vectors, Index count) {
  const double total = sum_over(count, [&](Index i) { return masses[i]; });
  for (int k = 0; k < 3 && total > 0; ++k) {
    const double mean =
        sum_over(count, [&](Index i) { return masses[i] > 0 ? masses[i] / total * vectors[3 * i + k] : 0; });
    for (Index i = 0; i < count; ++i) vectors[3 * i + k] -= mean;
  }
}

}  // namespace twinkern::jobs::nbody
