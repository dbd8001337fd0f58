#include "nbody/options.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "nbody/steps/state.hpp"

namespace twinkern::jobs::nbody {
namespace {

void check_positive(const char* operation, const std::string& argument, double value) {
  if (!(value > 0) || !is_finite(value))
    bad_value(operation, argument, " is ", value, "; it must be finite and above 0");
}

void check_potential(const char* operation, const Potential& potential, Index number) {
  using Kind = Potential::Kind;
  const std::string of = "external[" + std::to_string(number) + "].";
  const Kind kind = potential.kind;
  if (kind == Kind::logarithmic) {
    check_positive(operation, of + "speed", potential.speed);
    check_positive(operation, of + "flattening", potential.flattening);
  } else {
    check_positive(operation, of + "mass", potential.mass);
  }
  if (kind == Kind::miyamoto_nagai) check_positive(operation, of + "height", potential.height);
  if (kind == Kind::plummer || kind == Kind::hernquist || kind == Kind::nfw)
    check_positive(operation, of + "scale", potential.scale);
  if (kind == Kind::point_mass && potential.scale != 0)
    bad_value(operation, of, "scale is ", potential.scale,
              ", but a point mass has none; use a Plummer sphere");
  if (!(potential.scale >= 0) || !is_finite(potential.scale))
    bad_value(operation, of, "scale is ", potential.scale, "; it must be finite and 0 or more");
  for (const double coordinate : potential.centre) {
    if (!is_finite(coordinate)) bad_value(operation, of, "centre holds ", coordinate, "; it must be finite");
  }
}

void check_options(const char* operation, const SimulationOptions& options, bool several) {
  if (!(options.damping >= 0 && options.damping <= 1))
    bad_value(operation, "damping is ", options.damping, "; use 0 to 1, where 1 is none");
  if (options.damping != 1 && options.integrator != Integrator::automatic &&
      options.integrator != Integrator::euler)
    bad_value(operation, "damping is ", options.damping, ", which this integrator cannot apply; use euler");
  if (is_hermite_or_radau(options.integrator) && options.method == GravityMethod::tree)
    bad_value(operation, "the tree is too rough for hermite and radau; use leapfrog, or the direct method");
  if (is_hermite_or_radau(options.integrator) && options.ranks.count > 1 && !several)
    bad_value(operation, "hermite and radau are not shared among ranks; use leapfrog with dt, or one rank");
  if (!is_finite(options.time)) bad_value(operation, "time is ", options.time, "; it must be finite");
  if (!(options.step_factor > 0 && options.step_factor <= 4))
    bad_value(operation, "step_factor is ", options.step_factor, "; it must be above 0 and at most 4");
  if (options.escape) check_positive(operation, "escape", *options.escape);
  if (options.relativity) check_positive(operation, "relativity, the speed of light,", *options.relativity);
  if (options.collisions && !options.radii)
    bad_value(operation, "collisions is given, but bodies without radii never collide; give radii");
  for (Index i = 0; i < std::ssize(options.external); ++i) check_potential(operation, options.external[i], i);
  if (options.integrator != Integrator::wisdom_holman) return;
  if (options.softening.array || options.softening.constant != 0)
    bad_value(operation,
              "wisdom-holman follows Kepler orbits, which have no softening; leave it out, or use radau");
  if (!(options.G > 0)) bad_value(operation, "G is ", options.G, "; for wisdom-holman it must be above 0");
}

/// `cause` is why an Ensemble runs the bodies.
void check_ensemble(const char* operation, const SimulationOptions& options, const char* cause) {
  const char* remedy = "use radau, leapfrog or wisdom-holman";
  if (options.integrator == Integrator::euler)
    bad_value(operation, "euler cannot take ", cause, "; ", remedy);
  if (options.integrator == Integrator::hermite)
    bad_value(operation, "hermite cannot take ", cause, "; ", remedy);
  if (options.damping != 1)
    bad_value(operation, "damping is ", options.damping, ", which cannot go with ", cause, "; leave it out");
  if (options.method == GravityMethod::tree)
    bad_value(operation, "the tree cannot go with ", cause, "; use the direct method");
}

ConstArrayView first_system(ConstArrayView view, int rank) {
  if (view.rank() == rank) return view;
  view.shape = without_axis(view.shape, 0);
  view.strides = without_axis(view.strides, 0);
  return view;
}

/// Whether two bodies are bound on an orbit of eccentricity above 0.9 that no third comes near.
bool is_eccentric_binary(const HostBodies& bodies, const std::vector<Index>& sources, double G, Index i,
                         Index j) {
  const Vector<double> x = bodies.position(j) - bodies.position(i);
  const Vector<double> v = bodies.velocity(j) - bodies.velocity(i);
  const double mu = G * (bodies.masses[i] + bodies.masses[j]);
  const double a = mu / (2 * mu / square_root(x.squared()) - v.squared());
  if (!(a > 0 && x.cross(v).squared() < (1 - 0.9 * 0.9) * mu * a)) return false;
  // A softening of over a tenth of the semi-major axis smooths the pericentre.
  if (max(bodies.softening(i), bodies.softening(j)) > a / 10) return false;
  return std::ranges::all_of(sources, [&](Index k) {
    return k == i || k == j || (bodies.position(k) - bodies.position(i)).squared() > 100 * a * a;
  });
}

}  // namespace

const char* needs_ensemble(const SimulationOptions& options) {
  return options.integrator == Integrator::wisdom_holman ? "wisdom-holman"
         : options.radii                                 ? "radii"
         : options.escape                                ? "escape"
         : options.relativity                            ? "relativity"
                                                         : nullptr;
}

void check_for_each_body(const char* operation, const char* argument, const ConstArrayView& view,
                         const Shape& positions) {
  check_real(operation, argument, view);
  const Shape each = without_axis(positions, static_cast<int>(positions.size()) - 1);
  if (view.shape == each || view.shape == Shape{each.back()}) return;
  bad_value(operation, "positions is ", describe(positions), " but ", argument, " is ", describe(view.shape),
            "; give one for each body", positions.size() == 3 ? ", as N or S x N" : "");
}

void check_simulation(const char* operation, const ConstArrayView& positions,
                      const ConstArrayView& velocities, const ConstArrayView& masses,
                      const SimulationOptions& options) {
  const bool several = positions.rank() == 3;
  if (several) {
    check_real(operation, "positions", positions);
    if (positions.shape[2] != 3)
      bad_value(operation, "positions is ", describe(positions.shape), "; it must be N x 3 or S x N x 3");
    check_for_each_body(operation, "masses", masses, positions.shape);
    Values softening = options.softening;
    if (softening.array) {
      check_for_each_body(operation, "softening", *softening.array, positions.shape);
      softening = first_system(*softening.array, 1);
    }
    check_bodies(operation, first_system(positions, 2), first_system(masses, 1), softening, options.G,
                 ForceOptions::of(options));
  } else {
    check_bodies(operation, positions, masses, options.softening, options.G, ForceOptions::of(options));
  }
  check_real(operation, "velocities", velocities);
  check_same_shape(operation, "positions", positions.shape, "velocities", velocities.shape);
  if (options.radii && options.radii->array)
    check_for_each_body(operation, "radii", *options.radii->array, positions.shape);
  check_options(operation, options, several);
  if (const char* cause = needs_ensemble(options); cause != nullptr && options.ranks.count > 1 && !several)
    bad_value(operation, "ranks cannot share one system with ", cause, "; use one rank");
  if (const char* cause = several ? "an ensemble" : needs_ensemble(options))
    check_ensemble(operation, options, cause);
}

void check_leg(const char* operation, const SimulationOptions& options, const Leg& leg, bool several) {
  if (!leg.steps && !leg.until) bad_value(operation, "give steps or until");
  if (leg.steps.value_or(0) < 0)
    bad_value(operation, "steps is ", leg.steps.value_or(0), "; it must be 0 or more");
  if (!is_finite(leg.until.value_or(0)))
    bad_value(operation, "until is ", leg.until.value_or(0), "; it must be finite");
  if (leg.dt) {
    if (*leg.dt == 0 || !is_finite(*leg.dt))
      bad_value(operation, "dt is ", *leg.dt, "; it must be finite and not 0");
    return;
  }
  if (options.integrator == Integrator::wisdom_holman)
    bad_value(operation,
              "wisdom-holman needs a time step; give dt, such as a twentieth of the shortest period");
  const bool tree = options.method == GravityMethod::tree;
  const char* needy = options.damping != 1                                  ? "damping"
                      : options.integrator == Integrator::euler             ? "euler"
                      : options.integrator == Integrator::leapfrog && !tree ? "leapfrog by direct summation"
                      : options.ranks.count > 1 && !several && !tree ? "direct summation on several ranks"
                                                                     : nullptr;
  if (needy != nullptr) bad_value(operation, needy, " needs a time step; give dt");
}

bool suits_radau(const HostBodies& bodies, double G) {
  std::vector<Index> sources;
  for (Index i = 0; i < bodies.count(); ++i) {
    if (bodies.masses[i] > 0) sources.push_back(i);
  }
  if (std::ssize(sources) <= most_sources_for_radau) return true;

  // (sum m)^2 / sum m^2 counts the bodies that matter. A few that are softened are galaxies' cores, not
  // stars.
  const double largest = std::ranges::max(bodies.masses);
  double sum = 0;
  double squares = 0;
  for (const Index i : sources) {
    sum += bodies.masses[i] / largest;
    squares += (bodies.masses[i] / largest) * (bodies.masses[i] / largest);
  }
  const bool is_softened =
      bodies.softening(std::ranges::max_element(bodies.masses) - bodies.masses.begin()) > 0;
  if (sum <= 2 || (sum * sum <= 4 * squares && !is_softened)) return true;

  // Without softening, Hermite regularises binaries, which would set the step of every body under Radau.
  const bool regularises = std::ranges::none_of(sources, [&](Index i) { return bodies.softening(i) > 0; });
  // Where either integrator is cheap, a few stars with their planets, or softened bodies, get Radau.
  constexpr Index most_with_shared_steps = 48;
  const auto stars =
      std::ranges::count_if(sources, [&](Index i) { return bodies.masses[i] >= largest / 100; });
  if (std::ssize(sources) <= most_with_shared_steps && (stars <= most_sources_for_radau || !regularises))
    return true;
  if (regularises) return false;
  // In a larger cluster, one binary would make Radau's shared steps too costly.
  constexpr Index most_with_a_binary = 256;
  for (Index i = 0; std::ssize(sources) <= most_with_a_binary && i < std::ssize(sources); ++i) {
    for (Index j = 0; j < i; ++j) {
      if (is_eccentric_binary(bodies, sources, G, sources[i], sources[j])) return true;
    }
  }
  return false;
}

std::vector<double> for_each_body(Executor& executor, const char* argument, const Values& values,
                                  Index systems, Index bodies) {
  const char* remedy = "; it must be finite and 0 or more";
  const auto is_bad = [](double value) { return !(value >= 0) || !is_finite(value); };
  std::vector<double> all(systems * bodies, values.constant);
  if (!values.array) {
    if (is_bad(values.constant)) bad_value(executor.operation(), argument, " is ", values.constant, remedy);
    return all;
  }
  const std::vector<double> given = executor.download_all<double>(*values.array);
  if (const Index i = std::ranges::find_if(given, is_bad) - given.begin(); i < std::ssize(given)) {
    const std::string system = values.array->rank() == 2 ? std::to_string(i / bodies) + ", " : "";
    bad_value(executor.operation(), argument, "[", system, i % bodies, "] holds ", given[i], remedy);
  }
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = given[i % given.size()];
  return all;
}

}  // namespace twinkern::jobs::nbody
