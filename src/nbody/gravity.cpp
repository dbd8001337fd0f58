#include "exec/destination.hpp"
#include "nbody/forces.hpp"
#include "twinkern/nbody.hpp"

namespace twinkern {

void gravity(const ConstArrayView& positions, const ConstArrayView& masses, const Output& accelerations,
             const GravityOptions& options, const Context& context) {
  using namespace jobs::nbody;
  const char* operation = "gravity";
  const auto approach = Approach::of(options);
  check_bodies(operation, positions, masses, options.softening, options.G, approach);
  if (options.targets) check_vectors(operation, "targets", *options.targets);
  const DType dtype = precision_of(positions);
  const Index count = options.targets.value_or(positions).shape[0];
  const Destination forces_out(operation, accelerations, {"out", {count, 3}, dtype, positions.memory, {}},
                               context);
  std::optional<Destination> potentials_out;
  if (options.potentials) {
    potentials_out.emplace(operation, *options.potentials,
                           Result{"potentials", {count}, dtype, positions.memory, {}}, context);
    check_apart(operation, "potentials", potentials_out->view(), "out", forces_out.view());
  }

  Executor executor(operation, context, approach.workload(positions.memory, positions.shape[0], count, 1));
  executor.require(approach.bytes_each() *
                   static_cast<double>(positions.shape[0] + (options.targets ? count : 0)));
  const ConstArrayView at = dense_input(executor, positions, dtype);
  const ConstArrayView targets =
      options.targets ? dense_input(executor, *options.targets, dtype) : ConstArrayView();
  const Inspection of_positions(executor, "positions", at);
  const Roster roster = enrol(executor, masses, options.softening, options.G);
  of_positions.check();
  if (options.targets) check_values(executor, "targets", targets);
  if (count == 0) return;

  // The caller's own arrays are written only once the results are known to be finite.
  const auto room_for = [&](const Output& output, const ArrayView& view) {
    const bool in_place = !std::holds_alternative<ArrayView>(output.target) &&
                          view.memory == executor.memory() && view.strides == row_major_strides(view.shape);
    return in_place ? view : executor.temporary(view.shape, dtype);
  };
  const ArrayView found_forces = room_for(accelerations, forces_out.view());
  const ArrayView found_potentials =
      potentials_out ? room_for(*options.potentials, potentials_out->view()) : ArrayView();
  with_precision(dtype, [&]<class T>(T) {
    Forces<T>(executor, roster, approach, static_cast<const T*>(at.data), static_cast<const T*>(targets.data),
              options.targets ? count : 0)
        .evaluate_checked(static_cast<T*>(found_forces.data), static_cast<T*>(found_potentials.data));
  });
  if (found_forces.data != forces_out.view().data) executor.copy(found_forces, forces_out.view());
  if (potentials_out && found_potentials.data != potentials_out->view().data)
    executor.copy(found_potentials, potentials_out->view());
}

}  // namespace twinkern
