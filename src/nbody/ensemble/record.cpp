/// An ensemble's state as float64, for checkpoints and for other ranks. A system's row holds the fields of
/// its Clock, its status, its number of bodies and the length of its origin; then its ids, rows and origin;
/// then zeros.
#include <algorithm>
#include <numeric>

#include "base/errors.hpp"
#include "nbody/ensemble/ensemble.hpp"

namespace twinkern::jobs::nbody {
namespace {

constexpr Index header_length = 14;

std::vector<double> record_of(const System& system) {
  const Clock& c = system.clock;
  const auto whole = [](auto value) { return static_cast<double>(static_cast<Index>(value)); };
  std::vector<double> all = {whole(c.integrator),
                             whole(c.steps),
                             c.time,
                             c.epoch,
                             c.dt,
                             whole(c.backwards),
                             whole(c.steps_in_epoch),
                             c.elapsed,
                             c.elapsed_low,
                             c.shown,
                             c.last_step,
                             whole(system.status),
                             whole(system.count()),
                             whole(system.origin.size())};
  for (const Index id : system.ids) all.push_back(whole(id));
  all.insert(all.end(), system.rows.begin(), system.rows.end());
  all.insert(all.end(), system.origin.begin(), system.origin.end());
  return all;
}

/// Takes the numbers of a row in turn, and refuses those that no system could have had.
class Reader {
 public:
  Reader(const char* operation, Index index, std::span<const double> row)
      : operation_(operation), index_(index), row_(row) {}

  void require(bool sound) const {
    if (!sound) bad_value(operation_, "row ", index_, " of systems is not one that this simulation had");
  }

  std::vector<double> take(Index count) {
    require(count <= std::ssize(row_));
    std::vector<double> taken(row_.begin(), row_.begin() + count);
    row_ = row_.subspan(count);
    return taken;
  }

  bool is_done() const { return row_.empty(); }

  double real() {
    const double value = take(1)[0];
    require(is_finite(value));
    return value;
  }

  template <class T>
  T up_to(T most) {
    const double value = real();
    require(value >= 0 && value <= static_cast<double>(static_cast<Index>(most)) &&
            value == round_down(value));
    return static_cast<T>(static_cast<Index>(value));
  }

 private:
  const char* operation_;
  Index index_;
  std::span<const double> row_;
};

System read_system(Reader& reader, Index index, Index bodies) {
  constexpr Index most_steps = Index{1} << 53;
  System system{.index = index};
  system.clock = {reader.up_to(Integrator::wisdom_holman),
                  reader.up_to(most_steps),
                  reader.real(),
                  reader.real(),
                  reader.real(),
                  reader.up_to(true),
                  reader.up_to(most_steps),
                  reader.real(),
                  reader.real(),
                  reader.real(),
                  reader.real()};
  const Integrator integrator = system.clock.integrator;
  reader.require(integrator != Integrator::euler && integrator != Integrator::hermite);
  system.status = reader.up_to(Status::failure);
  const Index count = reader.up_to(bodies);
  const Index origin = reader.up_to(6 * count);
  reader.require(origin == 0 || origin == 6 * count);
  std::vector<bool> seen(bodies);
  for (Index slot = 0; slot < count; ++slot) {
    const Index id = system.ids.emplace_back(reader.up_to(bodies - 1));
    reader.require(!seen[id]);
    seen[id] = true;
  }
  system.rows = reader.take(system_rows(integrator) * count);
  system.origin = reader.take(origin);
  while (system.sources < count && system.at(row::mass, system.sources) > 0) ++system.sources;
  if (integrator != Integrator::wisdom_holman) return system;
  reader.require(system.sources > 0);
  for (Index slot = system.sources; slot < count; ++slot) {
    const double level = system.at(row::hierarchy, slot);
    reader.require(level >= 0 && level < static_cast<double>(system.sources));
  }
  return system;
}

}  // namespace

Array Ensemble::record() const {
  Index length = header_length;
  for (const System& system : systems_)
    length =
        max(length, header_length + system.count() + std::ssize(system.rows) + std::ssize(system.origin));
  Array all({size(), length}, DType::float64);
  std::fill_n(all.data<double>(), size() * length, 0.0);
  for (const System& system : systems_)
    std::ranges::copy(record_of(system), all.data<double>() + system.index * length);
  return all;
}

void Ensemble::exchange(const char* operation) {
  // Each rank's bits are added to the others' zeros: first the lengths, and then the records with their
  // events.
  std::vector<std::vector<double>> own(size());
  std::vector<std::uint64_t> starts(size() + 1);
  for (const System& system : systems_) {
    if (!is_own(system)) continue;
    std::vector<double>& record = own[system.index] = record_of(system);
    for (const Event& event : system.events) {
      record.insert(record.end(),
                    {static_cast<double>(static_cast<int>(event.kind)), static_cast<double>(event.body),
                     static_cast<double>(event.other), event.time, event.energy_lost});
    }
    starts[system.index + 1] = record.size();
  }
  ranks_.add_up(starts.data(), std::ssize(starts));
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<double> all(starts.back());
  for (Index i = 0; i < size(); ++i) std::ranges::copy(own[i], all.data() + starts[i]);
  ranks_.add_up(reinterpret_cast<std::uint64_t*>(all.data()), std::ssize(all));

  for (Index i = 0; i < size(); ++i) {
    Reader reader(operation, i, std::span(all).subspan(starts[i], starts[i + 1] - starts[i]));
    System& system = systems_[i] = read_system(reader, i, bodies_);
    while (!reader.is_done()) {
      const Event::Kind kind = reader.up_to(Event::Kind::failure);
      const std::vector<double> rest = reader.take(4);
      system.events.push_back(
          {kind, i, static_cast<Index>(rest[0]), static_cast<Index>(rest[1]), rest[2], rest[3]});
    }
  }
}

void Ensemble::restore(Executor& executor, const ConstArrayView& record, const std::vector<Event>& events) {
  const char* operation = executor.operation();
  check_real(operation, "systems", record);
  if (record.rank() != 2 || record.shape[0] != size())
    bad_value(operation, "systems is ", describe(record.shape), "; it must have ", size(), " rows");
  const std::vector<double> values = executor.download_all<double>(record);
  const Index length = record.shape[1];
  std::vector<System> restored;
  for (Index i = 0; i < size(); ++i) {
    Reader reader(operation, i, std::span(values).subspan(i * length, length));
    restored.push_back(read_system(reader, i, bodies_));
  }
  for (const Event& event : events) {
    if (event.system < 0 || event.system >= size())
      bad_value(operation, "an event is of system ", event.system, ", but there are ", size());
    restored[event.system].events.push_back(event);
  }
  systems_ = std::move(restored);
  shown_.clear();
  tangents_.clear();
}

}  // namespace twinkern::jobs::nbody
