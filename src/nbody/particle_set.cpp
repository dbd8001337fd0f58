#include "nbody/particle_set.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/errors.hpp"

namespace twinkern::jobs::nbody {

Workload ForceOptions::workload(const Place& place, Index sources, Index targets, double evaluations) const {
  const bool tree = method == GravityMethod::tree;
  const double pairs =
      static_cast<double>(tree ? min<Index>(sources, 6000) : sources) * static_cast<double>(targets);
  return {place, 64.0 * static_cast<double>(sources + targets), evaluations * pairs * 5e-10,
          4 + evaluations * (tree ? 4 : 0.3)};
}

void check_vectors(const char* operation, const char* argument, const ConstArrayView& view) {
  check_real(operation, argument, view);
  if (view.rank() != 2 || view.shape[1] != 3)
    bad_value(operation, argument, " is ", describe(view.shape), "; it must be N x 3");
}

void check_bodies(const char* operation, const ConstArrayView& positions, const ConstArrayView& masses,
                  const Values& softening, double G, const ForceOptions& force_options) {
  check_vectors(operation, "positions", positions);
  const auto check_each = [&](const char* argument, const ConstArrayView& view, const char* remedy) {
    check_real(operation, argument, view);
    if (view.shape == Shape{positions.shape[0]}) return;
    bad_value(operation, "positions is ", describe(positions.shape), " but ", argument, " is ",
              describe(view.shape), remedy);
  };
  check_each("masses", masses, "; give one mass for each body");
  if (softening.array) check_each("softening", *softening.array, "; give one number, or one for each body");
  if (!(softening.constant >= 0) || !is_finite(softening.constant))
    bad_value(operation, "softening is ", softening.constant, "; it must be finite and 0 or more");
  if (!is_finite(G)) bad_value(operation, "G is ", G, "; it must be finite");
  if (!(force_options.theta > 0 && force_options.theta <= 1))
    bad_value(operation, "theta is ", force_options.theta, "; it must be above 0 and at most 1");
  const Ranks& ranks = force_options.ranks;
  if (ranks.rank < 0 || ranks.rank >= ranks.count || (ranks.count > 1 && !ranks.add_up))
    bad_value(operation, "ranks needs a rank from 0 up to its count, and add_up");
}

ConstArrayView dense_input(Executor& executor, const ConstArrayView& view, DType dtype) {
  if (executor.holds(view) && view.dtype == dtype && view.strides == row_major_strides(view.shape))
    return view;
  const ArrayView dense = executor.temporary(view.shape, dtype);
  executor.copy(view, dense);
  return dense;
}

Scratch<Survey> Survey::start(Executor& executor) {
  auto survey = executor.scratch<Survey>(1);
  executor.fill_bytes(survey.get(), 1, 0);
  return survey;
}

Maxima<3> check_values(Executor& executor, const char* argument, const ConstArrayView& dense) {
  const Maxima<3> found = with_precision(dense.dtype, [&]<class T>(T) {
    return find_maxima(executor, {1, 1, dense.size()}, Inspect<T>{static_cast<const T*>(dense.data)});
  });
  const bool scalars = dense.rank() == 1;
  const std::uint64_t bad =
      max(found.keys[Inspect<double>::not_finite], scalars ? found.keys[Inspect<double>::negative] : 0);
  if (bad == 0) return found;
  const double value = with_precision(dense.dtype, [&]<class T>(T) -> double {
    return executor.download(static_cast<const T*>(dense.data) + index_of(bad));
  });
  bad_value(executor.operation(), argument, "[", index_of(bad) / (scalars ? 1 : dense.shape[1]), "] holds ",
            value, scalars ? "; it must be finite and 0 or more" : "; it must be finite");
}

ParticleSet make_particle_set(Executor& executor, const ConstArrayView& masses, const Values& softening,
                              double G) {
  Survey found{};
  return make_particle_set(executor, masses, softening, G, Survey::start(executor).get(), found);
}

ParticleSet make_particle_set(Executor& executor, const ConstArrayView& masses, const Values& softening,
                              double G, Survey* survey, Survey& found) {
  const Executor::Stage preparing(executor);
  const Index count = masses.size();
  const ConstArrayView dense = dense_input(executor, masses, DType::float64);
  raise_key(executor, count, Heaviest{static_cast<const double*>(dense.data)}, &survey->heaviest);
  found = executor.download(survey);
  const bool all_have_mass = count > 0 && found.heaviest.keys[0] < abs_key(infinity) - 1;
  const std::uint64_t largest = all_have_mass
                                    ? found.heaviest.keys[0] + 1
                                    : check_values(executor, "masses", dense).keys[Inspect<double>::largest];
  ParticleSet particle_set{count,
                           count,
                           static_cast<const double*>(dense.data),
                           nullptr,
                           nullptr,
                           bit_cast<double>(largest),
                           softening.constant,
                           G};
  if (softening.array) {
    const ConstArrayView each = dense_input(executor, *softening.array, DType::float64);
    particle_set.softenings = static_cast<const double*>(each.data);
    particle_set.largest_softening =
        bit_cast<double>(check_values(executor, "softening", each).keys[Inspect<double>::largest]);
  }
  if (!all_have_mass && count > 0) {
    const std::vector<double> on_host = executor.download_all<double>(dense);
    std::vector<Index> bodies(count);
    std::iota(bodies.begin(), bodies.end(), 0);
    particle_set.massive =
        std::stable_partition(bodies.begin(), bodies.end(), [&](Index body) { return on_host[body] > 0; }) -
        bodies.begin();
    const ArrayView places = executor.temporary({count}, DType::int64);
    executor.copy({bodies.data(), {count}}, places);
    particle_set.bodies = static_cast<const Index*>(places.data);
  }
  return particle_set;
}

void blame_nearest(Executor& executor, const ParticleSet& particle_set, const ConstArrayView& positions,
                   const std::string& who, const ConstArrayView& point, Index itself,
                   const std::string& trouble, const char* remedy) {
  const std::vector<double> bodies = executor.download_all<double>(positions);
  const std::vector<double> masses =
      executor.download_all<double>({particle_set.masses, {particle_set.count}, executor.memory()});
  const std::vector<double> at = executor.download_all<double>(point);
  Index nearest = 0;
  double least = infinity;
  for (Index i = 0; i < particle_set.count; ++i) {
    const double distance =
        std::hypot(bodies[3 * i] - at[0], bodies[3 * i + 1] - at[1], bodies[3 * i + 2] - at[2]);
    if (distance < least && i != itself && masses[i] > 0) {
      least = distance;
      nearest = i;
    }
  }
  if (least == 0 && (particle_set.largest_softening == 0 || particle_set.softenings != nullptr))
    bad_value(executor.operation(), who, " and body ", nearest, " are at the same point; give a softening");
  if (least == infinity) bad_value(executor.operation(), trouble, "; ", remedy);
  bad_value(executor.operation(), trouble, " (body ", nearest, " is ", least, " away); ", remedy);
}

}  // namespace twinkern::jobs::nbody
