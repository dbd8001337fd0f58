#include "twinkern/poisson.hpp"

#include "casters.hpp"

namespace twinkern::python {
namespace {

/// Spacing, faces with their kinds, grid and permittivity.
using BoxTuple = std::tuple<std::vector<double>, std::vector<std::pair<int, ValuesTuple>>, int, ValuesTuple>;
/// Method, tol, max_iterations and remove_mean.
using StrategyTuple = std::tuple<int, double, std::optional<std::int64_t>, bool>;
/// The report, and the message of a failure to converge.
using Outcome = std::tuple<bool, std::int64_t, double, bool, double, std::string>;

PoissonOptions options_of(const BoxTuple& box, MaybeView fixed = {},
                          const StrategyTuple& strategy = {0, 1, {}, false}, MaybeView initial = {}) {
  const auto& [spacing, faces, grid, permittivity] = box;
  const auto& [method, tol, max_iterations, remove_mean] = strategy;
  std::vector<Boundary> boundary;
  for (const auto& [kind, values] : faces)
    boundary.emplace_back(static_cast<Boundary::Kind>(kind), from_tuple(values));
  return {spacing,
          boundary,
          static_cast<PoissonGrid>(grid),
          from_tuple(permittivity),
          fixed,
          static_cast<PoissonMethod>(method),
          tol,
          max_iterations,
          initial,
          remove_mean};
}

template <class Solve>
Outcome outcome_of(const Solve& solve) {
  const auto outcome = [](const PoissonReport& report, const char* failure) {
    return Outcome{report.converged,         report.iterations, report.residual,
                   report.at_rounding_floor, report.imbalance,  failure};
  };
  try {
    return outcome(solve(), "");
  } catch (const NotConverged& failure) {
    return outcome(failure.report, failure.what());
  }
}

}  // namespace

void bind_poisson(nb::module_& module) {
  define(
      module, "poisson",
      +[](View f, const Target& out, const BoxTuple& box, MaybeView fixed, const StrategyTuple& strategy,
          MaybeView initial, const Context& context) {
        return outcome_of([&] {
          return poisson(f, out.output.value(), options_of(box, fixed, strategy, initial), context);
        });
      });
  define(
      module, "electric_field",
      +[](View potential, const Target& out, const BoxTuple& box, const Context& context) {
        electric_field(potential, out.output.value(), options_of(box), context);
      });
  define(
      module, "field_energy", +[](View potential, const BoxTuple& box, const Context& context) {
        return field_energy(potential, options_of(box), context);
      });
  define(
      module, "enclosed_charge",
      +[](View potential, View region, const BoxTuple& box, const Context& context) {
        return enclosed_charge(potential, region, options_of(box), context);
      });
  nb::class_<PoissonSolver> solver(module, "PoissonSolver");
  define(
      solver, "__init__",
      +[](PoissonSolver* self, const Shape& shape, const BoxTuple& box, MaybeView fixed,
          const StrategyTuple& strategy, const Context& context) {
        new (self) PoissonSolver(shape, options_of(box, fixed, strategy), context);
      });
  define(
      solver, "solve",
      +[](PoissonSolver& self, View f, const Target& out, MaybeView initial, const Context& context) {
        return outcome_of([&] { return self.solve(f, out.output.value(), initial, context); });
      });
}

}  // namespace twinkern::python
