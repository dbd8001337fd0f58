#include "exec/destination.hpp"
#include "nbody/direct/resident.hpp"
#include "nbody/forces.hpp"
#include "twinkern/nbody.hpp"

namespace twinkern {

using namespace jobs::nbody;

namespace {

constexpr const char* operation = "gravity";

/// Whether it has found the accelerations in one launch. Positions and targets are dense.
template <class T>
bool by_one_launch(Executor& executor, const ConstArrayView& positions, const ConstArrayView& masses,
                   const ConstArrayView& targets, const GravityOptions& options, const ArrayView& found) {
  if constexpr (gpu::built) {
    const Index count = found.shape[0];
    if (!executor.on_gpu() || options.potentials || count == 0 ||
        !may_be_resident(ForceOptions::of(options), !options.softening.array, positions.shape[0], count))
      return false;
    const ConstArrayView weights = masses.dtype == precision_of(masses)
                                       ? executor.input(masses)
                                       : dense_input(executor, masses, DType::float64);
    return accelerate_resident<T>(
        executor, {weights.data, weights.dtype, weights.strides[0], positions.shape[0], options.G,
                   options.softening.constant, static_cast<const T*>(positions.data),
                   static_cast<const T*>(targets.data), count, static_cast<T*>(found.data)});
  }
  return false;
}

/// Checks all values with one wait for the device, and leaves their extent in `survey`.
template <class T>
ParticleSet enrol_with(Executor& executor, const ConstArrayView& positions, const ConstArrayView& masses,
                       const ConstArrayView& targets, const GravityOptions& options, Survey* survey) {
  const Executor::Stage preparing(executor);
  const auto measure = [&](const ConstArrayView& points) {
    raise_key(executor, points.size(), Extent<T>{static_cast<const T*>(points.data)}, &survey->extent);
  };
  measure(positions);
  if (options.targets) measure(targets);
  Survey found{};
  const ParticleSet particle_set =
      make_particle_set(executor, masses, options.softening, options.G, survey, found);
  if (found.extent.keys[0] >= abs_key(infinity)) {
    check_values(executor, "positions", positions);
    check_values(executor, "targets", targets);
  }
  return particle_set;
}

}  // namespace

GravitySpecs infer::gravity(const ConstArrayView& positions, const ConstArrayView& masses,
                            const GravityOptions& options) {
  check_bodies(operation, positions, masses, options.softening, options.G, ForceOptions::of(options));
  if (options.targets) check_vectors(operation, "targets", *options.targets);
  const DType dtype = precision_of(positions);
  const Index count = options.targets.value_or(positions).shape[0];
  return {dense_spec(operation, {count, 3}, dtype), dense_spec(operation, {count}, dtype)};
}

void gravity(const ConstArrayView& positions, const ConstArrayView& masses, const Output& accelerations,
             const GravityOptions& options, const Context& context) {
  const GravitySpecs specs = infer::gravity(positions, masses, options);
  const auto force_options = ForceOptions::of(options);
  const DType dtype = specs.accelerations.dtype;
  const Index count = specs.accelerations.shape[0];
  const Place place = place_of(positions);
  const Destination forces_out(operation, "out", accelerations, specs.accelerations, place, context);
  std::optional<Destination> potentials_out;
  if (options.potentials) {
    potentials_out.emplace(operation, "potentials", *options.potentials, specs.potentials, place, context);
    check_apart(operation, "potentials", potentials_out->view(), "out", forces_out.view());
  }

  execute(operation, context, force_options.workload(place, positions.shape[0], count, 1),
          [&](Executor& executor) {
            executor.require(force_options.bytes_each() *
                             static_cast<double>(positions.shape[0] + (options.targets ? count : 0)));
            const ConstArrayView at = dense_input(executor, positions, dtype);
            const ConstArrayView targets =
                options.targets ? dense_input(executor, *options.targets, dtype) : ConstArrayView();

            // The caller's own arrays are written only once the results are known to be finite.
            const auto room_for = [&](const Output& output, const ArrayView& view) {
              const bool in_place = !std::holds_alternative<ArrayView>(output.target) &&
                                    executor.holds(view) && view.strides == row_major_strides(view.shape);
              return in_place ? view : executor.temporary(view.shape, dtype);
            };
            const ArrayView found_forces = room_for(accelerations, forces_out.view());
            const ArrayView found_potentials =
                potentials_out ? room_for(*options.potentials, potentials_out->view()) : ArrayView();
            with_precision(dtype, [&]<class T>(T) {
              if (by_one_launch<T>(executor, at, masses, targets, options, found_forces)) return;
              const auto survey = Survey::start(executor);
              const ParticleSet particle_set =
                  enrol_with<T>(executor, at, masses, targets, options, survey.get());
              if (count == 0) return;
              Forces<T>(executor, particle_set, force_options, static_cast<const T*>(at.data),
                        static_cast<const T*>(targets.data), options.targets ? count : 0, survey)
                  .evaluate_checked(static_cast<T*>(found_forces.data),
                                    static_cast<T*>(found_potentials.data));
            });
            executor.commit();
            if (found_forces.data != forces_out.view().data) executor.copy(found_forces, forces_out.view());
            if (potentials_out && found_potentials.data != potentials_out->view().data)
              executor.copy(found_potentials, potentials_out->view());
          });
}

}  // namespace twinkern
