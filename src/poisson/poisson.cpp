#include "twinkern/poisson.hpp"

#include <mutex>

#include "base/errors.hpp"
#include "exec/destination.hpp"
#include "poisson/arguments.hpp"
#include "poisson/solver.hpp"

namespace twinkern {

using namespace jobs::poisson;

namespace {

Workload workload_of(Memory memory, const Shape& shape, bool varying, const Strategy& strategy) {
  double points = 1;
  for (const Index extent : shape) points *= static_cast<double>(extent);
  const bool jacobi = strategy.method == PoissonMethod::jacobi;
  const auto side = static_cast<double>(std::ranges::min(shape));
  const double to_converge = strategy.tol == 0 ? infinity : jacobi ? 4 * side * side : varying ? 14 : 8;
  const double steps = min(to_converge, static_cast<double>(strategy.max_iterations.value_or(INT64_MAX)));
  const double seconds = (jacobi ? 2e-10 : 3e-9) * (varying ? 8 : 1);
  const double waits = (jacobi ? 0.02 : 0.5) * (varying ? 5 : 1);
  return {memory, 16 * points, points * steps * seconds, steps * waits + 2};
}

void require_memory(Executor& executor, const Shape& shape, bool varying, const Strategy& strategy) {
  const double arrays = strategy.method == PoissonMethod::jacobi ? (varying ? 6.3 : 5.2)
                        : varying                                ? 7.8
                                                                 : 4.2;
  executor.require(arrays * static_cast<double>(dense_bytes(executor.operation(), shape, DType::float64)));
}

bool varies(const PoissonOptions& options) { return options.permittivity.array || options.fixed; }

Result potential_for(const ConstArrayView& f) {
  return {"potential", f.shape, floating_type(f.dtype != DType::float32), f.memory, {}};
}

}  // namespace

PoissonReport poisson(const ConstArrayView& f, const Output& potential, const PoissonOptions& options,
                      const Context& context) {
  const char* operation = "poisson";
  check_real(operation, "f", f);
  check_options(operation, "f", f.shape, options);
  std::optional<Destination> result(std::in_place, operation, potential, potential_for(f), context);
  const Strategy strategy(options);
  Executor executor(operation, context, workload_of(f.memory, f.shape, varies(options), strategy));
  require_memory(executor, f.shape, varies(options), strategy);
  Solver solver(executor, Problem(executor, f.shape, options), strategy);
  const PoissonReport report = solver.solve(executor, f, options.initial, result->view());
  result.reset();
  solver.check_converged(operation, report);
  return report;
}

struct PoissonSolver::State {
  Shape shape;
  Strategy strategy;
  bool varying;
  std::unique_ptr<Solver> solver;
  int gpu = 0;
  std::mutex turn;

  /// `problem` makes the problem on the executor's device.
  template <class MakeProblem>
  void set_up(Executor& executor, const MakeProblem& problem) {
    require_memory(executor, shape, varying, strategy);
    const Executor::Lasting lasting(executor);
    solver = std::make_unique<Solver>(executor, problem(), strategy);
    if (!executor.on_gpu()) return;
    gpu = executor.gpu().device();
    executor.gpu().wait();
  }
};

PoissonSolver::PoissonSolver(const Shape& shape, const PoissonOptions& options, const Context& context)
    : state_(new State{shape, Strategy(options), varies(options)}) {
  const char* operation = "PoissonSolver";
  check_options(operation, "shape", shape, options);
  if (options.initial) bad_value(operation, "initial belongs to one source; pass it to solve");
  Memory memory = Memory::host;
  for (const auto& array : {options.permittivity.array, options.fixed}) {
    if (array && array->memory == Memory::gpu) memory = Memory::gpu;
  }
  Executor executor(operation, context, workload_of(memory, shape, state_->varying, state_->strategy));
  state_->set_up(executor, [&] { return Problem(executor, shape, options); });
}

PoissonSolver::PoissonSolver(PoissonSolver&& other) noexcept = default;
PoissonSolver& PoissonSolver::operator=(PoissonSolver&& other) noexcept = default;
PoissonSolver::~PoissonSolver() = default;

PoissonReport PoissonSolver::solve(const ConstArrayView& f, const Output& potential,
                                   const std::optional<ConstArrayView>& initial, const Context& context) {
  const char* operation = "solve";
  State& state = *state_;
  check_on_grid(operation, "the solver's grid", state.shape, "f", f);
  if (initial) check_on_grid(operation, "f", f.shape, "initial", *initial);
  std::optional<Destination> result(std::in_place, operation, potential, potential_for(f), context);
  const std::lock_guard lock(state.turn);
  Executor executor(operation, context, workload_of(f.memory, f.shape, state.varying, state.strategy));
  if (state.solver->problem().memory() != executor.memory() ||
      (executor.on_gpu() && executor.gpu().device() != state.gpu)) {
    state.set_up(executor, [&] { return Problem(executor, state.solver->problem()); });
  }
  // The next call may be on another stream, so this one leaves no work queued, even if it fails.
  const auto settle = [&] {
    if (executor.on_gpu()) executor.gpu().wait();
  };
  PoissonReport report;
  try {
    report = state.solver->solve(executor, f, initial, result->view());
  } catch (...) {
    settle();
    throw;
  }
  settle();
  result.reset();
  state.solver->check_converged(operation, report);
  return report;
}

}  // namespace twinkern
