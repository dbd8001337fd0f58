#include "nbody/forces.hpp"

#include "nbody/tree/tree.hpp"

namespace twinkern::jobs::nbody {

template <class T>
Forces<T>::Forces(Executor& executor, const ParticleSet& particle_set, const ForceOptions& force_options,
                  const T* positions, const T* targets, Index target_count, Scratch<Survey> survey)
    : executor_(executor),
      particle_set_(particle_set),
      force_options_(force_options),
      positions_(positions),
      targets_(targets),
      target_count_(targets == nullptr ? particle_set.count : target_count),
      packed_(executor.scratch<Body<T>>(particle_set.count + target_count)),
      spreads_(executor.scratch<T>(particle_set.count + target_count)),
      totals_(executor.scratch<Field<double>>(target_count_)),
      survey_(std::move(survey)) {}

template <class T>
Points<T> Forces<T>::pack(const Units& units, bool full) const {
  const Executor::Stage preparing(executor_);
  const Index count = particle_set_.count;
  if (!knows_extent_) {
    Maxima<1>* extent = &survey_.get()->extent;
    executor_.fill_bytes(extent, 1, 0);
    raise_key(executor_, 3 * count, Extent<T>{positions_}, extent);
  }
  const Points<T> packed{packed_.get(), full ? spreads_.get() : nullptr,
                         targets_ == nullptr ? count : count + target_count_};
  map(executor_, {1, 1, packed.count},
      Pack<T>{particle_set_, positions_, targets_, 1 / mass_unit_for(particle_set_.largest_mass), units,
              packed_.get(), full ? spreads_.get() : nullptr});
  return packed;
}

template <class T>
void Forces<T>::sum(const Points<T>& packed, const Units& units) const {
  const Points<T> sources = packed.part(0, particle_set_.massive);
  if (sources.count == 0) return executor_.fill_bytes(totals_.get(), target_count_, 0);
  if (subset_.marks != nullptr && subset_.count <= Subset::most_listed) return sum_at_listed(packed, units);
  std::optional<Tree<T>> tree;
  if (force_options_.method == GravityMethod::tree) tree.emplace(executor_, sources, force_options_.theta);
  const auto sum_at = [&](Index first, Index last, Index own_source, Index done) {
    if (first == last) return;
    const auto count = static_cast<double>(last - first);
    const Executor::Stage part(executor_, static_cast<double>(done) / count,
                               static_cast<double>(target_count_) / count);
    const Summation<T> sum{
        sources, packed.part(first, last), own_source,          T(targets_ == nullptr ? 1 : 2),
        units,   force_options_.exact,     totals_.get() + done};
    if (!tree) return sum_directly(executor_, sum, force_options_.ranks);
    tree->sum(executor_, sum, force_options_.ranks,
              subset_.marks != nullptr ? subset_.marks + first : nullptr, force_options_.refines);
  };
  if (targets_ != nullptr) return sum_at(particle_set_.count, packed.count, Summation<T>::not_a_source, 0);
  sum_at(0, sources.count, 0, 0);
  sum_at(sources.count, particle_set_.count, Summation<T>::not_a_source, sources.count);
}

/// A softened body does not pull itself, so it need not be skipped.
template <class T>
void Forces<T>::sum_at_listed(const Points<T>& packed, const Units& units) const {
  const Index count = subset_.count;
  const auto bodies = executor_.scratch<Body<T>>(count);
  const auto softening_terms = executor_.scratch<T>(count);
  const auto found = executor_.scratch<Field<double>>(count);
  map(executor_, {1, 1, count}, GatherSubset<T>{subset_.places, packed, bodies.get(), softening_terms.get()});
  const Points<T> targets{bodies.get(), packed.softening_terms != nullptr ? softening_terms.get() : nullptr,
                          count};
  // The ranks' lists may be in different orders, so each sums all of its own.
  sum_directly<T>(executor_,
                  {packed.part(0, particle_set_.massive), targets, Summation<T>::not_a_source, 1, units, true,
                   found.get()},
                  {});
  executor_.fill_bytes(totals_.get(), target_count_, 0);
  map(executor_, {1, 1, count}, ScatterSubset{subset_.places, found.get(), totals_.get()});
}

template <class T>
void Forces<T>::evaluate(T* accelerations, T* potentials) const {
  const Units units{&survey_.get()->extent, particle_set_.largest_softening};
  sum(pack(units, potentials != nullptr || particle_set_.softenings != nullptr), units);
  find_maxima(executor_, {1, 1, target_count_},
              Unpack<T>{totals_.get(), targets_ == nullptr ? particle_set_.bodies : nullptr, particle_set_.G,
                        mass_unit_for(particle_set_.largest_mass), units, accelerations, potentials},
              failure());
}

template <class T>
void Forces<T>::evaluate_checked(T* accelerations, T* potentials) const {
  evaluate(accelerations, potentials);
  const std::uint64_t key = executor_.download(failure()).keys[0];
  if (key == 0) return;
  const Index i = index_of(key);
  const bool body = targets_ == nullptr;
  const std::string who = (body ? "body " : "target ") + std::to_string(i);
  blame_nearest(executor_, particle_set_, {positions_, {particle_set_.count, 3}, executor_.memory()}, who,
                {(body ? positions_ : targets_) + 3 * i, {3}, executor_.memory()}, body ? i : -1,
                "the force on " + who + " overflows " + name(dtype_of<T>()),
                "give a larger softening, or use float64 or other units");
}

template class Forces<float>;
template class Forces<double>;

}  // namespace twinkern::jobs::nbody
