#include "twinkern/poisson.hpp"

#include <atomic>
#include <numeric>

#include "base/errors.hpp"
#include "exec/destination.hpp"
#include "exec/turns.hpp"
#include "poisson/arguments.hpp"
#include "poisson/direct/widened.hpp"
#include "poisson/operator/choice.hpp"
#include "poisson/solver/iterative.hpp"

namespace twinkern {

using namespace jobs::poisson;

namespace {

bool counts_iterations(const PoissonOptions& options) {
  return options.tol == 0 || options.max_iterations == 0;
}

/// Direct, multigrid or Jacobi. The options are checked already.
Strategy strategy_for(const char* operation, const Shape& shape, const PoissonOptions& options) {
  Strategy strategy(options);
  if (options.method == PoissonMethod::automatic) {
    const bool is_direct = !counts_iterations(options) && why_inseparable(shape, options).empty();
    strategy.method = is_direct ? PoissonMethod::direct : PoissonMethod::multigrid;
  } else if (options.method == PoissonMethod::direct) {
    if (const std::string why = why_inseparable(shape, options); !why.empty())
      bad_value(operation, "method is direct, but the problem does not separate: ", why,
                "; use auto or multigrid");
    if (counts_iterations(options)) {
      bad_value(operation, "method is direct, but ", options.tol == 0 ? "tol" : "max_iterations",
                " is 0, which asks for a number of cycles; leave it out, or use multigrid");
    }
  }
  return strategy;
}

std::unique_ptr<Solver> make_solver(Executor& executor, const Shape& shape, const PoissonOptions& options,
                                    const Strategy& strategy) {
  if (strategy.method == PoissonMethod::direct)
    return make_widened_solver(executor, shape, options, strategy);
  std::unique_ptr<Operator> equations = make_operator(executor, shape, options);
  std::optional<Separation> uniform_problem;
  if (options.method == PoissonMethod::automatic && !counts_iterations(options))
    uniform_problem = nearest_uniform_problem(executor, *equations, shape, options);
  return std::make_unique<IterativeSolver>(executor, std::move(equations), strategy,
                                           std::move(uniform_problem));
}

Workload workload_of(const Place& place, const Shape& shape, Index sources, bool varying,
                     const Strategy& strategy) {
  auto points = static_cast<double>(sources);
  for (const Index extent : shape) points *= static_cast<double>(extent);
  if (strategy.method == PoissonMethod::direct) return {place, 16 * points, 4e-9 * points, 2};
  const bool jacobi = strategy.method == PoissonMethod::jacobi;
  const auto side = static_cast<double>(std::ranges::min(shape));
  const double to_converge = strategy.tol == 0 ? infinity : jacobi ? 4 * side * side : varying ? 14 : 8;
  const double steps = min(to_converge, static_cast<double>(strategy.max_iterations.value_or(INT64_MAX)));
  const double seconds = (jacobi ? 2e-10 : 3e-9) * (varying ? 8 : 1);
  const double waits = (jacobi ? 0.02 : 0.5) * (varying ? 5 : 1);
  return {place, 16 * points, points * steps * seconds, static_cast<double>(sources) * (steps * waits + 2)};
}

/// Checks that the last axes of `f` are the grid's.
Index count_sources(const char* operation, const Shape& grid, const ConstArrayView& f) {
  check_real(operation, "f", f);
  const auto leading = f.rank() - std::ssize(grid);
  if (leading < 0 || !std::equal(grid.begin(), grid.end(), f.shape.begin() + leading)) {
    bad_value(operation, "the solver's grid is ", describe(grid), " but f is ", describe(f.shape),
              "; they must have the same shape, after any leading axes of a batch");
  }
  return std::accumulate(f.shape.begin(), f.shape.begin() + leading, Index{1}, std::multiplies());
}

bool varies(const PoissonOptions& options) {
  return options.permittivity.array || options.fixed || needs_general_operator(options);
}

ArraySpec potential_for(const char* operation, const ConstArrayView& f) {
  return dense_spec(operation, f.shape, floating_type(f.dtype != DType::float32));
}

/// The potential must not overwrite these arrays: the field, the energy and charges need them later.
void check_apart_from_medium(const char* operation, const ConstArrayView& potential,
                             const PoissonOptions& options) {
  if (options.permittivity.array)
    check_apart(operation, "out", potential, "permittivity", *options.permittivity.array);
  for (const ConstArrayView& faces : options.face_permittivity)
    check_apart(operation, "out", potential, "permittivity", faces);
  if (options.screening.array)
    check_apart(operation, "out", potential, "screening", *options.screening.array);
  for (const Boundary& face : options.boundary) {
    if (face.values.array) check_apart(operation, "out", potential, "boundary", *face.values.array);
  }
}

}  // namespace

ArraySpec infer::poisson(const ConstArrayView& f, const PoissonOptions& options) {
  const char* operation = "poisson";
  check_real(operation, "f", f);
  const Shape grid = grid_of(f.shape, options);
  check_options(operation, "f", grid, options);
  if (options.initial) check_on_grid(operation, "f", f.shape, "initial", *options.initial);
  strategy_for(operation, grid, options);
  return potential_for(operation, f);
}

PoissonReport poisson(const ConstArrayView& f, const Output& potential, const PoissonOptions& options,
                      const Context& context) {
  const char* operation = "poisson";
  std::optional<Destination> result(std::in_place, operation, "potential", potential,
                                    infer::poisson(f, options), place_of(f), context);
  const ArrayView out = result->view();
  check_apart_from_medium(operation, out, options);
  const Shape grid = grid_of(f.shape, options);
  const Strategy strategy = strategy_for(operation, grid, options);
  return execute(operation, context,
                 workload_of(place_of(f), grid, count_sources(operation, grid, f), varies(options), strategy),
                 [&](Executor& executor) {
                   const auto solver = make_solver(executor, grid, options, strategy);
                   const PoissonReport report = solver->solve(executor, f, options.initial, out);
                   result.reset();
                   solver->check_converged(operation, report);
                   return report;
                 });
}

struct PoissonSolver::State {
  static constexpr int on_host = -1;

  Shape shape;
  Strategy strategy;
  bool varying;
  std::unique_ptr<Solver> solver;
  std::atomic<int> gpu = on_host;
  Turns turns;

  /// `make` makes the solver on the executor's device.
  template <class Make>
  void set_up(Executor& executor, const Make& make) {
    const Executor::Lasting lasting(executor);
    auto made = make();
    if (executor.on_gpu()) executor.gpu().wait();
    solver = std::move(made);
    gpu = executor.place().gpu.value_or(on_host);
  }
};

PoissonSolver::PoissonSolver(const Shape& shape, const PoissonOptions& options, const Context& context)
    : state_(new State{shape, Strategy(options), varies(options)}) {
  const char* operation = "PoissonSolver";
  check_options(operation, "shape", shape, options);
  state_->strategy = strategy_for(operation, shape, options);
  if (options.initial) bad_value(operation, "initial belongs to one source; pass it to solve");
  Place place;
  const auto faces =
      options.face_permittivity.empty() ? std::nullopt : std::optional(options.face_permittivity[0]);
  for (const auto& array : {options.permittivity.array, options.fixed, options.screening.array, faces}) {
    if (array && array->memory == Memory::gpu) place = place_of(*array);
  }
  execute(operation, context, workload_of(place, shape, 1, state_->varying, state_->strategy),
          [&](Executor& executor) {
            state_->set_up(executor, [&] { return make_solver(executor, shape, options, state_->strategy); });
          });
}

PoissonSolver::PoissonSolver(PoissonSolver&& other) noexcept = default;
PoissonSolver& PoissonSolver::operator=(PoissonSolver&& other) noexcept = default;
PoissonSolver::~PoissonSolver() = default;

std::optional<int> PoissonSolver::gpu() const {
  const int number = state_->gpu;
  return number == State::on_host ? std::nullopt : std::optional(number);
}

PoissonReport PoissonSolver::solve(const ConstArrayView& f, const Output& potential,
                                   const std::optional<ConstArrayView>& initial, const Context& context) {
  const char* operation = "solve";
  State& state = *state_;
  const Index sources = count_sources(operation, state.shape, f);
  if (initial) check_on_grid(operation, "f", f.shape, "initial", *initial);
  const Turn turn(state.turns, operation, context);
  std::optional<Destination> result(std::in_place, operation, "potential", potential,
                                    potential_for(operation, f), place_of(f), context);
  const ArrayView out = result->view();
  const Place place = f.memory == Memory::gpu ? place_of(f) : Place{f.memory, gpu()};
  const PoissonReport report =
      execute(operation, context, workload_of(place, state.shape, sources, state.varying, state.strategy),
              [&](Executor& executor) {
                if (executor.place().gpu != gpu())
                  state.set_up(executor, [&] { return state.solver->moved_to(executor); });
                const PoissonReport found = state.solver->solve(executor, f, initial, out);
                // The next call may be on another stream. After a direct solve nothing is left to wait for.
                if (executor.on_gpu()) executor.gpu().wait();
                return found;
              });
  result.reset();
  state.solver->check_converged(operation, report);
  return report;
}

}  // namespace twinkern
