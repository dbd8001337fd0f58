/// The field of the bodies in the caller's units, by either method.
#pragma once

#include "nbody/passes.hpp"

namespace twinkern::jobs::nbody {

template <class T>
class Forces {
 public:
  /// At the bodies. The positions are dense and on the executor's device, and may change between evaluations.
  Forces(Executor& executor, const ParticleSet& particle_set, const ForceOptions& force_options,
         const T* positions)
      : Forces(executor, particle_set, force_options, positions, nullptr, 0, Survey::start(executor)) {
    knows_extent_ = false;
  }
  /// At points that stay where they are, and whose extent `survey` has. `targets` is null for the bodies.
  Forces(Executor& executor, const ParticleSet& particle_set, const ForceOptions& force_options,
         const T* positions, const T* targets, Index target_count, Scratch<Survey> survey);

  /// Does not wait for the device, and leaves a failure in `failure()`.
  void evaluate(T* accelerations, T* potentials = nullptr) const;
  /// The same, but waits, and throws an error that names the bodies if a result is not finite.
  void evaluate_checked(T* accelerations, T* potentials = nullptr) const;

  /// From now on only these bodies' accelerations mean anything. For the tree, and softened bodies.
  void restrict_to(const Subset& subset) { subset_ = subset; }

  /// On the device.
  Maxima<1>* failure() const { return &survey_.get()->failure; }
  void clear_failure() const { executor_.fill_bytes(failure(), 1, 0); }

 private:
  /// The bodies in their places, and then the targets.
  Points<T> pack(const Units& units, bool full) const;
  void sum(const Points<T>& packed, const Units& units) const;
  void sum_at_listed(const Points<T>& packed, const Units& units) const;

  Executor& executor_;
  ParticleSet particle_set_;
  ForceOptions force_options_;
  const T *positions_, *targets_;
  Index target_count_;
  Subset subset_;
  Scratch<Body<T>> packed_;
  Scratch<T> spreads_;
  Scratch<Field<double>> totals_;
  Scratch<Survey> survey_;
  bool knows_extent_ = true;
};

}  // namespace twinkern::jobs::nbody
