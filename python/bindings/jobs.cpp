/// The five jobs. Enumerations cross as their positions in the C++ headers.
#include "casters.hpp"
#include "twinkern/twinkern.hpp"

namespace twinkern::python {
namespace {

using BinsTuple = std::tuple<int, std::int64_t, std::optional<std::pair<double, double>>>;

Bins from_tuple(const BinsTuple& bins) {
  return {static_cast<Bins::Rule>(std::get<0>(bins)), std::get<1>(bins), std::get<2>(bins)};
}
BinsTuple to_tuple(const Bins& bins) { return {static_cast<int>(bins.rule), bins.count, bins.range}; }

/// `measure` counts: joint, conditional, mutual, normalized. The window is a width, widths or a footprint.
std::vector<BinsTuple> entropy(int measure, View a, MaybeView b, const Shape& widths, bool same_width,
                               MaybeView footprint, const Target& out, const BinsTuple& first,
                               const BinsTuple& second, MaybeView mask, int border, double base,
                               const Context& context) {
  const Window window = footprint ? Window(*footprint) : same_width ? Window(widths.at(0)) : Window(widths);
  const EntropyOptions options{from_tuple(first), from_tuple(second), mask, static_cast<Border>(border), base,
                               measure == 3};
  if (!b) return {to_tuple(local_entropy(a, window, out.output.value(), options, context).first)};
  auto* function = measure == 0   ? local_joint_entropy
                   : measure == 1 ? local_conditional_entropy
                                  : local_mutual_information;
  const BinsUsed used = function(a, *b, window, out.output.value(), options, context);
  return {to_tuple(used.first), to_tuple(used.second.value())};
}

template <auto Function>
void reduction(View x, const Target& out, int axis, bool skipna, double ddof, const Context& context) {
  Function(x, out.output.value(), {axis, skipna, ddof}, context);
}

template <auto Member>
void export_array(const Simulation& self, const Target& out, const Context& context) {
  (self.*Member)(out.output.value(), context);
}

void bind_simulation(nb::module_& module) {
  nb::class_<Simulation> simulation(module, "Simulation");
  define(
      simulation, "__init__",
      +[](Simulation* self, View positions, View velocities, View masses, double softening, double G,
          int integrator, double damping, double time, const Context& context) {
        new (self) Simulation(positions, velocities, masses,
                              {softening, G, static_cast<Integrator>(integrator), damping, time}, context);
      });
  define(
      simulation, "run", +[](Simulation& self, std::int64_t steps, double dt, const Context& context) {
        self.run(steps, dt, context);
      });
  define(
      simulation, "run_until", +[](Simulation& self, double time, double dt, const Context& context) {
        self.run_until(time, dt, context);
      });
  define(simulation, "positions", export_array<&Simulation::positions>);
  define(simulation, "velocities", export_array<&Simulation::velocities>);
  define(simulation, "masses", export_array<&Simulation::masses>);
  define(
      simulation, "energy",
      +[](const Simulation& self, const Context& context) { return self.energy(context).total(); });
  simulation.def("options", [](const Simulation& self) {
    const SimulationOptions& options = self.options();
    return std::tuple(options.softening, options.G, static_cast<int>(options.integrator), options.damping,
                      options.time);
  });
}

}  // namespace

void bind_jobs(nb::module_& module) {
  define(module, "entropy", entropy);
  define(
      module, "direction_bins",
      +[](View vectors, const Target& out, std::int64_t bins, const Context& context) {
        direction_bins(vectors, out.output.value(), bins, context);
      });
  define(module, "sum", reduction<sum>);
  define(module, "mean", reduction<mean>);
  define(module, "var", reduction<var>);
  define(module, "std", reduction<stddev>);
  define(module, "min", reduction<min>);
  define(module, "max", reduction<max>);
  define(
      module, "remove_dc",
      +[](View x, const Target& out, const Target& means, int axis, bool skipna, const Context& context) {
        remove_dc(x, out.output.value(), {axis, skipna, means.output}, context);
      });
  define(
      module, "detrend",
      +[](View x, const Target& out, int axis, int trend, const Shape& break_points, bool skipna,
          const Context& context) {
        detrend(x, out.output.value(), {axis, static_cast<Trend>(trend), break_points, skipna}, context);
      });
  define(
      module, "gemv",
      +[](View a, View x, MaybeView y, const Target& out, std::complex<double> alpha,
          std::complex<double> beta, bool conjugate, const Context& context) {
        gemv(a, x, out.output.value(), {alpha, beta, y, conjugate}, context);
      });
  define(
      module, "gravity",
      +[](View positions, View masses, MaybeView targets, const Target& out, const Target& potentials,
          double softening, double G, const Context& context) {
        gravity(positions, masses, out.output.value(), {softening, G, targets, potentials.output}, context);
      });
  bind_simulation(module);
}

}  // namespace twinkern::python
