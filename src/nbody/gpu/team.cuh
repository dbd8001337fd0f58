/// What the kernels for ensembles share. Their number type T is a double, or a Dual of them for MEGNO.
#pragma once

#include "gpu/launch.cuh"
#include "nbody/ensemble/teams.hpp"
#include "nbody/ensemble/watching.hpp"

namespace twinkern::jobs::nbody {

template <class T>
__device__ __forceinline__ T load_state(const Teams& teams, Index team, int number, int column) {
  const Rows<double> state = teams.state_of(team);
  if constexpr (is_dual<T>) {
    return {state(number, column), state(teams.state_rows() + number, column)};
  } else {
    return state(number, column);
  }
}

template <class T>
__device__ __forceinline__ void store_state(const Teams& teams, Index team, int number, int column,
                                            const T& value) {
  const Rows<double> state = teams.state_of(team);
  state(number, column) = value_of(value);
  if constexpr (is_dual<T>) state(teams.state_rows() + number, column) = value.slope;
}

/// Returns `sum` plus the external accelerations at a point.
template <class T>
__device__ __noinline__ Vector<T> with_external(std::span<const External> all, Vector<T> at, Vector<T> sum) {
  for (const External& external : all) sum = external.accelerate(at, sum);
  return sum;
}

/// Calls `f` with a number of the teams' type.
template <class F>
auto with_number_of(const Teams& teams, const F& f) {
  return teams.has_tangents ? f(Dual<double>(0.0)) : f(0.0);
}

}  // namespace twinkern::jobs::nbody
