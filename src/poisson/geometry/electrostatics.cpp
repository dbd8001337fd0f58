/// Chooses the grids, and estimates the error from how their answers differ.
#include "twinkern/electrostatics.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "poisson/geometry/solution.hpp"

namespace twinkern::electrostatics {
namespace {

constexpr double vacuum_impedance = 376.730313412;  // ohms, CODATA 2022
constexpr double bytes_per_point = 160;
constexpr int most_electrodes_for_matrix = 10;

/// Solves on ever finer graded grids, and extrapolates the last two to second order (Richardson).
class Refinement {
 public:
  Refinement(Executor& executor, const Context& context, const Scene& scene, const Options& options)
      : executor_(executor), context_(context), scene_(scene), options_(options), meshes_(scene) {
    // On the coarsest grids, a thin curved layer can give the same wrong answer three times.
    const Index finer = scene.rank == 2 && scene.has_slanting_dielectrics() ? 2 : 1;
    const double enough = (scene.rank == 2 ? 3e3 : 2e4) * static_cast<double>(finer * finer);
    while (next_ < finer * (scene.rank == 2 ? 4 : 2) && meshes_.points(next_) < enough) next_ = after(next_);
  }

  /// The size of the finest grid that the next estimate needs, or of one `finer` times finer than the last,
  /// if that is larger.
  double points_needed(double finer = 1) const {
    Index splits = next_;
    for (int level = levels_ + 1; level < 3; ++level) splits = after(splits);
    return meshes_.points(max(splits, static_cast<Index>(min(1e9, finer * static_cast<double>(last_)))));
  }

  void advance() {
    do step();
    while (levels_ < 3);
  }

  std::optional<Solution> solution;  ///< On the finest grid.
  Figures best;
  double error_of_best = infinity;
  Difference error{infinity, infinity, infinity};  ///< Of all that a result holds.

 private:
  /// 1, 2, 3, 4, 6, 8, 12, ...
  static Index after(Index splits) { return splits + max<Index>(1, power_of_two_below(splits) / 2); }

  void step() {
    const Executor::Stage stage(executor_, levels_, levels_ + 3);
    const Figures coarser = solution ? solution->figures : Figures{};
    solution.reset();
    Solution& made = solution.emplace(executor_, context_, scene_, meshes_.mesh(next_), options_);
    made.find_empty_energy(executor_, context_, scene_, options_);
    if (levels_ > 0) {
      const double ratio = static_cast<double>(next_) / static_cast<double>(last_),
                   factor = 1 / (ratio * ratio - 1);
      const Figures before = std::exchange(best, made.figures.extrapolated(coarser, factor));
      const Difference change = made.difference(made.figures, coarser);
      if (levels_ > 1) {
        // Two extrapolations may agree by chance, so a part of the correction counts too.
        const double correction = factor * change.figures,
                     least = max(made.unresolved.error, 100 * options_.tol.value_or(0));
        // Slanting dielectrics converge less evenly.
        const double share = scene_.has_slanting_dielectrics() ? 1 : scene_.rank == 2 ? 0.3 : 0.15;
        error_of_best = max(least, max(2 * made.difference(best, before).figures, share * correction));
        // The arrays are not extrapolated. Fields are taken to converge at first order. Two grids may agree
        // on them by chance, so the error predicted from the two before counts too.
        error = {max(error_of_best, made.figures.probes.empty() ? 0 : correction),
                 max(change.fields / (ratio - 1), predicted_.fields / ratio),
                 max(change.peak / (ratio - 1), predicted_.peak / ratio)};
      }
      predicted_ = {0, change.fields / (ratio - 1), change.peak / (ratio - 1)};
    }
    ++levels_;
    last_ = std::exchange(next_, after(next_));
  }

  Executor& executor_;
  const Context& context_;
  const Scene& scene_;
  const Options& options_;
  GradedMeshes meshes_;
  Index next_ = 1, last_ = 0;
  int levels_ = 0;
  Difference predicted_;  ///< The fields' errors on the last grid, by its change from the one before.
};

Result result_of(const Problem& problem, const Scene& scene, const Options& options, const Solution& solution,
                 const Figures& figures) {
  const Mesh& mesh = solution.mesh;
  const int rank = scene.rank;
  Result result{.notes = scene.notes, .report = solution.state.report};
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) {
    shape.push_back(std::ssize(mesh.axes[rank - 1 - axis].shown));
    std::vector<double>& along = result.coordinates.emplace_back();
    for (const Index i : mesh.axes[axis].shown) along.push_back(mesh.axes[axis].points[i]);
  }
  const auto shown = [&](const std::vector<double>& values, int components) {
    Array array(shape, DType::float64);
    double* next = array.data<double>();
    for (const Index k : mesh.axes[2].shown) {
      for (const Index j : mesh.axes[1].shown) {
        for (const Index i : mesh.axes[0].shown)
          next = std::copy_n(&values[(k * mesh.stride(2) + j * mesh.stride(1) + i) * components], components,
                             next);
      }
    }
    return array;
  };
  result.potential = shown(solution.state.u, 1);
  shape.push_back(rank);
  if (options.field) result.field = shown(solution.field.values, rank);

  const double epsilon0 = problem.epsilon0;
  for (int c = 0; c < scene.electrodes; ++c) {
    result.potentials.push_back(figures.potentials[c]);
    result.charges.push_back(scene.floats(c) ? problem.electrodes[c].charge : epsilon0 * figures.charges[c]);
  }
  for (int face = 0; face < 2 * rank; ++face)
    result.wall_charges.push_back(scene.is_wall(face / 2, face % 2)
                                      ? epsilon0 * figures.charges[scene.electrodes + face]
                                      : not_a_number);
  for (const double entry : figures.matrix) result.capacitance_matrix.push_back(epsilon0 * entry);
  result.energy = epsilon0 * figures.energy;
  if (solution.voltage) {
    const double square = *solution.voltage * *solution.voltage;
    result.capacitance = 2 * result.energy / square;
    if (figures.empty_energy)
      result.impedance =
          vacuum_impedance * square / (2 * square_root(figures.energy * *figures.empty_energy));
  }
  result.peak_field = solution.infinite_field.empty() ? solution.field.peak : infinity;
  if (solution.infinite_field.empty())
    result.peak_at.assign(solution.field.peak_at.begin(), solution.field.peak_at.begin() + rank);

  if (!solution.infinite_field.empty())
    result.notes.push_back("the field is infinite " + solution.infinite_field);
  if (solution.energy_grows_with_space) {
    result.energy = infinity;
    for (double& charge : result.wall_charges) charge = abs(charge) > 0 ? charge * infinity : charge;
    result.notes.emplace_back(
        "the faces apply a field that runs on beyond the open ones, so the energy is infinite");
  } else if (!solution.infinite_energy.empty()) {
    result.notes.push_back("the energy is only this grid's, and grows without limit because " +
                           solution.infinite_energy);
  }
  for (int c = 0; c < scene.electrodes && !figures.matrix.empty(); ++c) {
    if (!is_finite(figures.matrix[c * scene.electrodes + c]))
      result.notes.push_back("the matrix is infinite for " + scene.names[c] +
                             ", which touches another conductor");
  }
  if (figures.energy == 0 && scene.electrodes > 0)
    result.notes.emplace_back(
        "there is no field, as all conductors are at one potential; is a ground missing?");
  return result;
}

/// A grid that misses an electrode would give the answer to another problem.
void check_seen(const Scene& scene, const Solution& solution) {
  for (int c = 0; c < scene.electrodes; ++c) {
    if (solution.unseen[c] != 0)
      bad_value(operation, scene.names[c],
                " meets no line of the grid; check that it is in the box, or use more points");
  }
}

Result solve_to_accuracy(Executor& executor, const Context& context, const Problem& problem,
                         Options options) {
  const double accuracy = options.accuracy.value_or(1e-3);
  if (!(accuracy > 0 && accuracy < 1))
    bad_value(operation, "accuracy is ", accuracy, "; it must be above 0 and below 1");
  if (options.tol == 0)
    bad_value(operation, "tol is 0, which reaches no accuracy; give points, or another tol");
  options.tol = min(options.tol.value_or(1), std::clamp(accuracy / 1e5, 1e-13, 1e-8));
  const Scene scene(executor, problem, options, false);
  Refinement refinement(executor, context, scene, options);
  const Difference& error = refinement.error;
  // The field need only be within ten times the accuracy, and gets no more points than this.
  const double points_for_field = (scene.rank == 2 ? 4e5 : 4e6) * max(1.0, square_root(1e-3 / accuracy));
  const auto memory = static_cast<double>(host_memory());
  while (error.figures > accuracy ||
         (error.fields > 10 * accuracy &&
          refinement.points_needed() < min(points_for_field, memory / bytes_per_point))) {
    // At best the error falls as the cube of the cell size.
    double finer = 1;
    while (is_finite(error.figures) && finer * finer * finer * 1.4 * accuracy < error.figures) finer *= 1.1;
    if (refinement.solution && refinement.solution->unresolved.error > accuracy)
      finer = max(finer, refinement.solution->unresolved.finer);
    if (const double bytes = bytes_per_point * refinement.points_needed(finer); bytes > memory) {
      const bool slants = refinement.solution && refinement.solution->unresolved.error > accuracy;
      fail(Error::Kind::memory, operation, "an accuracy of ", accuracy, " needs at least ",
           describe_bytes(bytes), " of memory", slants ? " to resolve a thin part that slants" : "",
           ", and this machine has ", describe_bytes(memory), "; raise accuracy, or give points");
    }
    refinement.advance();
  }
  check_seen(scene, *refinement.solution);
  Result result = result_of(problem, scene, options, *refinement.solution, refinement.best);
  result.error_estimate = error.figures;
  if (is_finite(result.peak_field)) result.peak_field_error = error.peak;
  if (result.peak_field_error > max(10 * accuracy, 0.02))
    result.notes.emplace_back(
        "the peak field has not converged; where materials meet at an edge it may be infinite");
  return result;
}

/// Estimates the error of a solution on a uniform grid by comparing it with cheaper graded grids or, if there
/// are too many shapes for those, with two coarser uniform ones. If the solution has no `empty_energy`, it
/// gets that of the graded grids.
Difference error_of(Executor& executor, const Context& context, const Scene& scene, const Options& given,
                    Solution& solution) {
  Options options = given;
  options.method = PoissonMethod::automatic;
  options.tol = 1e-8;
  options.max_iterations.reset();
  options.field = false;
  const double budget = max(static_cast<double>(solution.mesh.size()) / 6, scene.rank == 2 ? 1e5 : 5e5);
  if (scene.bodies.size() <= few_bodies) {
    Refinement refinement(executor, context, scene, options);
    std::optional<Difference> apart;
    while (refinement.points_needed() <= budget &&
           (!apart || refinement.error_of_best > max(apart->figures / 2, 1e-6))) {
      refinement.advance();
      apart = solution.difference(solution.figures, refinement.best);
    }
    if (apart) {
      if (!solution.figures.empty_energy) solution.figures.empty_energy = refinement.best.empty_energy;
      return {apart->figures + refinement.error_of_best, 0, apart->peak + refinement.error.peak};
    }
  }
  solution.find_empty_energy(executor, context, scene, options);
  Difference error{solution.unresolved.error};
  for (const Index coarser : {2, 3}) {
    std::vector<Index> points = options.points;
    for (Index& count : points) count = max<Index>(2, ceil_div(count, coarser));
    Solution other(executor, context, scene, even_mesh(scene, points), options);
    other.find_empty_energy(executor, context, scene, options);
    const Difference apart = solution.difference(solution.figures, other.figures);
    // Edges and dielectrics may leave only first order.
    const bool is_smooth = solution.infinite_field.empty() && !scene.has_dielectrics();
    error.figures = max(error.figures,
                        apart.figures / static_cast<double>((is_smooth ? coarser * coarser : coarser) - 1));
    error.peak = max(error.peak, apart.peak / static_cast<double>(coarser - 1));
  }
  return error;
}

Result solve_on_points(Executor& executor, const Context& context, const Problem& problem, Options options) {
  if (options.accuracy) bad_value(operation, "both accuracy and points are given; leave one out");
  options.tol = options.tol.value_or(1e-10);
  const Scene scene(executor, problem, options, true);
  double points = 1;
  for (const Index count : options.points) points *= static_cast<double>(count);
  executor.require(bytes_per_point * points);
  Mesh mesh = even_mesh(scene, options.points);
  executor.require(bytes_per_point * static_cast<double>(mesh.size()));
  Solution solution(executor, context, scene, std::move(mesh), options);
  check_seen(scene, solution);
  // For a large grid, the graded grids give the energy without dielectrics more accurately and cheaply.
  solution.find_empty_energy(executor, context, scene, options, points < 2.5e5 || options.tol == 0);
  std::optional<Difference> error;
  if (options.tol == 0) error = {not_a_number, not_a_number, not_a_number};
  if (!error && std::ranges::any_of(scene.bodies, [](const Body& body) {
        return body.conducts() && body.solid->is_stepped;
      })) {
    // A mask's outline is known only to half a cell. To estimate that error, compare with a mask that fills
    // its cells. Two such masks may touch, and be refused, where their points do not.
    try {
      error = error_of(executor, context, Scene(executor, problem, options, false), options, solution);
    } catch (const Error& refusal) {
      if (refusal.kind() != Error::Kind::value) throw;
    }
  }
  if (!error) error = error_of(executor, context, scene, options, solution);
  Result result = result_of(problem, scene, options, solution, solution.figures);
  result.error_estimate = error->figures;
  if (is_finite(result.peak_field)) result.peak_field_error = error->peak;
  return result;
}

}  // namespace

Result solve(const Problem& problem, const Options& options, const Context& context) {
  Context on_host = context;
  on_host.device = Device::cpu;
  Executor executor(operation, on_host, {}, Executor::Role::helper);
  Options settled = options;
  settled.capacitance_matrix =
      options.capacitance_matrix.value_or(std::ssize(problem.electrodes) <= most_electrodes_for_matrix);
  return (options.points.empty() ? solve_to_accuracy : solve_on_points)(executor, context, problem, settled);
}

}  // namespace twinkern::electrostatics
