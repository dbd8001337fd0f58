#include "nbody/forces.hpp"

#include <cmath>

#include "core/errors.hpp"

namespace twinkern::jobs::nbody {

void check_vectors(const char* operation, const char* argument, const ConstArrayView& view) {
  check_real(operation, argument, view);
  if (view.rank() != 2 || view.shape[1] != 3)
    bad_value(operation, argument, " is ", describe(view.shape), "; it must be N x 3");
}

void check_bodies(const char* operation, const ConstArrayView& positions, const ConstArrayView& masses,
                  double softening, double G) {
  check_vectors(operation, "positions", positions);
  check_real(operation, "masses", masses);
  if (masses.shape != Shape{positions.shape[0]}) {
    bad_value(operation, "positions is ", describe(positions.shape), " but masses is ",
              describe(masses.shape), "; give one mass for each body");
  }
  if (!(softening >= 0) || !is_finite(softening))
    bad_value(operation, "softening is ", softening, "; it must be finite and 0 or more");
  if (!is_finite(G)) bad_value(operation, "G is ", G, "; it must be finite");
}

Workload workload_of(Memory memory, Index sources, Index targets, double evaluations) {
  const double pairs = static_cast<double>(sources) * static_cast<double>(targets);
  return {memory, 64.0 * static_cast<double>(sources + targets), evaluations * pairs * 5e-10,
          4 + evaluations / 3};
}

ConstArrayView dense_input(Executor& executor, const ConstArrayView& view, DType dtype) {
  if (view.memory == executor.memory() && view.dtype == dtype &&
      view.strides == row_major_strides(view.shape))
    return view;
  const ArrayView dense = executor.temporary(view.shape, dtype);
  executor.copy(view, dense);
  return dense;
}

double check_values(Executor& executor, const char* argument, const ConstArrayView& dense) {
  return with_precision(dense.dtype, [&]<class T>(T) {
    const auto* values = static_cast<const T*>(dense.data);
    const auto [keys] = find_maxima(executor, {1, 1, dense.size()}, Inspect<T>{values});
    const bool masses = dense.rank() == 1;
    const std::uint64_t bad = greater(keys[Inspect<T>::not_finite], masses ? keys[Inspect<T>::negative] : 0);
    if (bad != 0) {
      bad_value(executor.operation(), argument, "[", index_of(bad) / (masses ? 1 : 3), "] holds ",
                executor.download(values + index_of(bad)),
                masses ? "; it must be finite and 0 or more" : "; it must be finite");
    }
    return bit_cast<double>(keys[Inspect<T>::largest]);
  });
}

template <class T>
Forces<T>::Forces(Executor& executor, const Bodies<T>& bodies, const T* targets, Index target_count)
    : executor_(executor),
      bodies_(bodies),
      targets_(targets),
      target_count_(targets == nullptr ? bodies.count : target_count),
      packed_(executor.scratch<Body<T>>(bodies.count + target_count)),
      totals_(executor.scratch<Field<double>>(target_count_)),
      maxima_(executor.scratch<Maxima<1>>(2)) {
  clear_failure();
}

template <class T>
void Forces<T>::evaluate(T* accelerations, T* potentials) const {
  Maxima<1>* extent = maxima_.get() + 1;
  const Units units{extent, bodies_.softening};
  const int mass_exponent = greater(exponent_of(bodies_.largest_mass), -1000);
  Body<T>* packed_targets = targets_ == nullptr ? packed_.get() : packed_.get() + bodies_.count;
  {
    const Executor::Stage preparing(executor_);
    executor_.fill_bytes(extent, 1, 0);
    find_maxima(executor_, {1, 1, 3 * bodies_.count}, Extent<T>{bodies_.positions}, extent);
    if (targets_ != nullptr) {
      find_maxima(executor_, {1, 1, 3 * target_count_}, Extent<T>{targets_}, extent);
      map(executor_, {1, 1, target_count_}, Pack<T>{targets_, nullptr, 0, units, packed_targets});
    }
    map(executor_, {1, 1, bodies_.count},
        Pack<T>{bodies_.positions, bodies_.masses, power_of_two(-mass_exponent), units, packed_.get()});
  }
  const DirectSum<T> sum{packed_.get(), bodies_.count,         packed_targets, target_count_,
                         units,         potentials != nullptr, totals_.get()};
  on_device(
      executor_, [&](auto& e) { sum_on_cpu(e, sum); }, [&](auto& e) { sum_on_gpu(e, sum); });
  find_maxima(
      executor_, {1, 1, target_count_},
      Unpack<T>{totals_.get(), bodies_.G, power_of_two(mass_exponent), units, accelerations, potentials},
      failure());
}

template <class T>
void Forces<T>::evaluate_checked(T* accelerations, T* potentials) const {
  evaluate(accelerations, potentials);
  const std::uint64_t key = executor_.download(failure()).keys[0];
  if (key != 0) explain(index_of(key));
}

template <class T>
void Forces<T>::explain(Index target) const {
  const auto on_host = [&](const T* points, Index count) {
    std::vector<double> values(3 * count);
    executor_.copy({points, {3 * count}, executor_.memory()}, {values.data(), {3 * count}});
    return values;
  };
  const std::vector<double> bodies = on_host(bodies_.positions, bodies_.count);
  const std::vector<double> point =
      on_host((targets_ == nullptr ? bodies_.positions : targets_) + 3 * target, 1);
  Index nearest = 0;
  double least = infinity;
  for (Index i = 0; i < bodies_.count; ++i) {
    const double distance =
        std::hypot(bodies[3 * i] - point[0], bodies[3 * i + 1] - point[1], bodies[3 * i + 2] - point[2]);
    if (distance < least && (targets_ != nullptr || i != target)) {
      least = distance;
      nearest = i;
    }
  }
  const char* kind = targets_ == nullptr ? "body " : "target ";
  if (least == 0 && bodies_.softening == 0) {
    bad_value(executor_.operation(), kind, target, " and body ", nearest,
              " are at the same point; give a softening");
  }
  bad_value(executor_.operation(), "the force on ", kind, target, " overflows ", name(dtype_of<T>()),
            " (body ", nearest, " is ", least,
            " away); give a larger softening, or use float64 or other units");
}

template class Forces<float>;
template class Forces<double>;

}  // namespace twinkern::jobs::nbody
