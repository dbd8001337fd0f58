/// Orbital elements to and from positions and velocities. Angles come from our own series, and a body is
/// placed by a drift from its pericentre, so the results have the same bits everywhere.
#include <algorithm>

#include "base/errors.hpp"
#include "nbody/external.hpp"
#include "nbody/options.hpp"
#include "nbody/orbits/kepler.hpp"

namespace twinkern {

using namespace jobs::nbody;

namespace {

struct Elements {
  double a, e, inclination, node, pericentre, mean_anomaly;
};

struct Motion {
  Vector<double> x, v;
};

double cosine(double angle) { return angle == 0 ? 1 : cosine_of_turns(angle / (2 * pi)); }
double sine(double angle) { return cosine_of_turns(angle / (2 * pi) - 0.25); }

/// From 0 up to 2 pi.
double angle_of(double x, double y) {
  const double turns = turns_of(x, y);
  return turns < 1 ? 2 * pi * turns : 0;
}

Motion motion_of(const Elements& orbit, double mu) {
  const Vector<double> node{cosine(orbit.node), sine(orbit.node), 0};
  const double tilt = cosine(orbit.inclination);
  const Vector<double> ahead{-node.y * tilt, node.x * tilt, sine(orbit.inclination)};
  const double c = cosine(orbit.pericentre);
  const double s = sine(orbit.pericentre);
  const double q = orbit.a * (1 - orbit.e);
  const double speed = square_root(mu * (1 + orbit.e) / q);
  // From the elements, since 2 mu / q - v^2 cancels when the orbit is nearly parabolic.
  const kepler::Orbit<double> start{mu, q, 1 / q, 0, mu / orbit.a, mu * orbit.e};
  const double size = abs(orbit.a);
  const auto at = kepler::solve_any(start, orbit.mean_anomaly * size * square_root(size / mu));
  const double r = kepler::distance(start, at);
  const Vector<double> major = (node * c).plus(s, ahead);
  const Vector<double> minor = (ahead * c).plus(-s, node);
  return {(major * fma(-mu, at.G2, q)).plus(q * speed * at.G1, minor),
          (major * (-mu * at.G1 / r)).plus(q * speed * fma(-start.beta, at.G2, 1.0) / r, minor)};
}

Elements elements_of(const Motion& motion, double mu) {
  const auto [x, v] = motion;
  const auto orbit = kepler::Orbit<double>::of(mu, x, v);
  if (!is_finite(orbit.beta / mu))
    return {not_a_number, not_a_number, not_a_number, not_a_number, not_a_number, not_a_number};
  const Vector<double> h = x.cross(v);
  const double h_norm = square_root(h.squared());
  const double across = square_root(h.x * h.x + h.y * h.y);
  // An orbit in the plane of reference has its node on the x axis.
  const Vector<double> node =
      across > 0 ? Vector<double>{-h.y / across, h.x / across, 0} : Vector<double>{1, 0, 0};
  const Vector<double> ahead = h_norm > 0 ? h.cross(node) * (1 / h_norm) : Vector<double>{0, 1, 0};
  // e cos f and e sin f, for the true anomaly f.
  const double e_cos = h.squared() / (mu * orbit.r) - 1;
  const double e_sin = h_norm * orbit.eta / (mu * orbit.r);
  const double e = square_root(e_cos * e_cos + e_sin * e_sin);
  const double latitude = angle_of(x.dot(node), x.dot(ahead));
  const double true_anomaly = angle_of(e_cos, e_sin);

  // e sin E or e sinh H.
  const double swing = orbit.eta * square_root(abs(orbit.beta)) / mu;
  double mean_anomaly = 0;
  if (orbit.beta > 0) {
    // Near a circle E must come from f, so that the noise in the pericentre cancels in their sum.
    const double E =
        e < 0.5 ? angle_of(e * e + e_cos, square_root(1 - e * e) * e_sin) : angle_of(orbit.zeta / mu, swing);
    mean_anomaly = max(E - swing, 0.0);
  } else {
    const double s = abs(swing) / e;
    const double H = logarithm_of_one_plus(s + s * s / (1 + square_root(1 + s * s)));
    mean_anomaly = swing < 0 ? swing + H : swing - H;
  }
  return {mu / orbit.beta,
          e,
          angle_of(h.z, across),
          angle_of(node.x, node.y),
          latitude - true_anomaly + (latitude < true_anomaly ? 2 * pi : 0),
          mean_anomaly};
}

/// What the next body of a system goes round.
struct Primary {
  void add(const Motion& relative, double body_mass, const ElementOptions& options) {
    if (!options.jacobi || body_mass == 0) return;
    mass += body_mass;
    motion = {motion.x.plus(body_mass / mass, relative.x), motion.v.plus(body_mass / mass, relative.v)};
  }

  Motion motion;
  double mass;
};

void check_elements(const char* operation, const Elements& orbit, const std::string& which) {
  const std::pair<const char*, double> named[] = {{"a", orbit.a},
                                                  {"e", orbit.e},
                                                  {"inc", orbit.inclination},
                                                  {"Omega", orbit.node},
                                                  {"omega", orbit.pericentre},
                                                  {"M", orbit.mean_anomaly}};
  for (const auto& [name, value] : named) {
    if (!is_finite(value)) bad_value(operation, name, " of ", which, " is ", value, "; it must be finite");
  }
  if (orbit.e < 0) bad_value(operation, "e of ", which, " is ", orbit.e, "; it must be 0 or more");
  if (orbit.e == 1)
    bad_value(operation, "e of ", which,
              " is 1, and a parabola has no semi-major axis; give an e just off 1");
  if (!(orbit.a * (1 - orbit.e) > 0)) {
    bad_value(operation, "a of ", which, " is ", orbit.a, " and e is ", orbit.e,
              "; a must be above 0 for an ellipse, and below 0 if e is above 1");
  }
}

Context on_cpu(Context context) {
  context.device = Device::cpu;
  return context;
}

void check_G(const char* operation, double G) {
  if (!(G > 0) || !is_finite(G))
    bad_value(operation, "G is ", G, "; for orbits it must be finite and above 0");
}

}  // namespace

Model from_elements(const ConstArrayView& elements, const ConstArrayView& masses,
                    const ElementOptions& options, const Context& context) {
  const char* operation = "from_elements";
  check_G(operation, options.G);
  check_real(operation, "elements", elements);
  check_real(operation, "masses", masses);
  const int rank = elements.rank();
  if (rank < 2 || rank > 3 || elements.shape[rank - 1] != 6)
    bad_value(operation, "elements is ", describe(elements.shape),
              "; it must be (N - 1) x 6 or S x (N - 1) x 6");
  const Index systems = rank == 3 ? elements.shape[0] : 1;
  const Index bodies = elements.shape[rank - 2] + 1;
  const Shape each = rank == 3 ? Shape{systems, bodies} : Shape{bodies};
  if (masses.shape != each && masses.shape != Shape{bodies}) {
    bad_value(operation, "there are elements for ", bodies - 1, " orbits but masses is ",
              describe(masses.shape), "; give the central mass and then one for each orbit");
  }
  const Context cpu = on_cpu(context);
  Executor executor(operation, cpu, {});
  const std::vector<double> given = executor.download_all<double>(elements);
  const std::vector<double> m = for_each_body(executor, "masses", masses, systems, bodies);
  Shape shape = each;
  shape.push_back(3);
  Model model{Array(shape, DType::float64), Array(shape, DType::float64), Array(each, DType::float64)};
  std::ranges::copy(m, model.masses.data<double>());

  parallel_for(executor, systems, ceil_div(4096, bodies), [&](Index begin, Index end) {
    const DefaultRounding rounding;
    for (Index s = begin; s < end; ++s) {
      const double* own = &m[s * bodies];
      auto* x = reinterpret_cast<Vector<double>*>(model.positions.data<double>()) + s * bodies;
      auto* v = reinterpret_cast<Vector<double>*>(model.velocities.data<double>()) + s * bodies;
      x[0] = v[0] = Vector<double>::zero();
      if (own[0] == 0) bad_value(operation, "the first of masses is 0; the central body must have mass");
      Primary primary{{x[0], v[0]}, own[0]};
      for (Index i = 1; i < bodies; ++i) {
        const Elements& orbit = reinterpret_cast<const Elements*>(given.data())[s * (bodies - 1) + i - 1];
        check_elements(operation, orbit,
                       "body " + std::to_string(i) + (rank == 3 ? " of system " + std::to_string(s) : ""));
        const Motion relative = motion_of(orbit, options.G * (primary.mass + own[i]));
        x[i] = primary.motion.x + relative.x;
        v[i] = primary.motion.v + relative.v;
        primary.add(relative, own[i], options);
      }
      subtract_mean(own, &x[0].x, bodies);
      subtract_mean(own, &v[0].x, bodies);
    }
  });
  return model;
}

Array to_elements(const ConstArrayView& positions, const ConstArrayView& velocities,
                  const ConstArrayView& masses, const ElementOptions& options, const Context& context) {
  const char* operation = "elements";
  check_G(operation, options.G);
  check_simulation(operation, positions, velocities, masses, {});
  const int rank = positions.rank();
  const Index systems = rank == 3 ? positions.shape[0] : 1;
  const Index bodies = positions.shape[rank - 2];
  const Context cpu = on_cpu(context);
  Executor executor(operation, cpu, {}, Executor::Role::helper);
  const HostBodies all{for_each_body(executor, "masses", masses, systems, bodies),
                       executor.download_all<double>(positions), executor.download_all<double>(velocities)};
  const Index orbits = max<Index>(bodies - 1, 0);
  Array found(rank == 3 ? Shape{systems, orbits, 6} : Shape{orbits, 6}, DType::float64);
  auto* next = reinterpret_cast<Elements*>(found.data<double>());
  for (Index first = 0; first < all.count(); first += bodies) {
    Primary primary{{all.position(first), all.velocity(first)}, all.masses[first]};
    for (Index i = first + 1; i < first + bodies; ++i) {
      const Motion relative{all.position(i) - primary.motion.x, all.velocity(i) - primary.motion.v};
      *next++ = elements_of(relative, options.G * (primary.mass + all.masses[i]));
      primary.add(relative, all.masses[i], options);
    }
  }
  return found;
}

}  // namespace twinkern
