#include "nbody/ensemble/accelerator.hpp"

#include <algorithm>
#include <chrono>

namespace twinkern::jobs::nbody {
namespace {

// The time of one operation: its throughput in a SIMD lane of the CPU, and its latency in a thread of the
// GPU. With these an H100 ties with 16 cores at some 300 systems of nine bodies. It was behind at 64 and
// ahead at 512.
constexpr double lane_seconds = 2.5e-10, chained_seconds = 4.5e-9;
/// The time that Workload assumes for one wait.
constexpr double wait_seconds = 1e-4;

/// Of one body in one step.
double operations_of(const Physics& physics, const System& system) {
  const auto sources = static_cast<double>(system.sources);
  const double external = 80 * static_cast<double>(physics.external.size());
  const double watching = physics.has_radii ? 40 * sources : 0;
  const Integrator integrator = system.clock.integrator;
  const double plain = integrator == Integrator::wisdom_holman ? 350 + 30 * sources + external
                       : integrator == Integrator::leapfrog    ? 150 + 25 * sources + external + watching
                                                            : 22 * (60 + 45 * sources + external) + watching;
  return system.tangent.empty() ? plain : 2.5 * plain;
}

/// The length of a tangent vector is a sum over all bodies, so a system with one cannot be cut.
bool can_be_sliced(const System& system, Index sources) {
  return system.clock.integrator == Integrator::wisdom_holman && system.tangent.empty() &&
         2 * sources <= Teams::most_threads;
}

/// The widest teams that these lanes need. Their number is left at 0.
Teams shape_of(std::span<const Lane> lanes) {
  Index sources = 0;
  Index tracers = 0;
  for (const Lane& lane : lanes) {
    sources = max(sources, lane.system->sources);
    tracers = max(tracers, lane.system->count() - lane.system->sources);
  }
  const System& first = *lanes[0].system;
  if (can_be_sliced(first, sources)) tracers = min(tracers, Teams::most_threads + 1 - sources);
  const auto narrow = [](Index count) { return static_cast<int>(min<Index>(count, 1 << 16)); };
  return {first.clock.integrator, !first.tangent.empty(), narrow(sources), max(narrow(sources + tracers), 1)};
}

Index bytes_of_states(const Teams& teams) {
  return Index{sizeof(double)} * teams.state_rows() * (teams.has_tangents ? 2 : 1) * teams.columns;
}

/// The bytes of one team that a launch changes.
Index changing_bytes(const Teams& teams) { return Index{sizeof(Team)} + bytes_of_states(teams); }
Index bytes_of(const Teams& teams) {
  return changing_bytes(teams) + Index{sizeof(double)} * row::position * teams.columns;
}

/// The teams in one block of memory, with what changes at its start.
Teams laid_out(Teams teams, std::byte* memory) {
  teams.teams = reinterpret_cast<Team*>(memory);
  teams.states = reinterpret_cast<double*>(teams.teams + teams.count);
  teams.properties = reinterpret_cast<double*>(memory + teams.count * changing_bytes(teams));
  return teams;
}

/// Pieces of a parallel loop over teams are so long.
Index grain_of(const Teams& teams) { return ceil_div(1 << 17, bytes_of(teams)); }

}  // namespace

void Effort::add(const Physics& physics, const System& system, double steps) {
  const double each = operations_of(physics, system);
  const auto count = static_cast<double>(system.count());
  operations += each * count * steps;
  chain = max(chain, each * steps);
  // Radau keeps the GPU half as busy as the others do.
  operations_per_step += each * count * (system.clock.integrator == Integrator::radau ? 2 : 1);
  chain_per_step = max(chain_per_step, each);
  team_per_step = max(team_per_step, each * min(count, double{Teams::most_threads}));
  bytes += 2 * (sizeof(Team) + sizeof(double) * static_cast<double>(system.rows.size()));
  ++systems;
  bodies += system.count();
  too_wide |= system.count() > Teams::most_threads && !can_be_sliced(system, system.sources);
}

Accelerator::Accelerator(Executor& host, Device device, const Physics& physics)
    : host_(host), context_(host.context()), physics_(physics) {
  context_.device = device;
  context_.progress = {};
}

/// Lanes hold systems or, if there is only one, its bodies. Threads take a register of systems, or thousands
/// of bodies.
double Accelerator::seconds_on_cpu(const Effort& effort) const {
  const Index lanes = lanes_for(host_.instruction_set());
  const Index threads =
      std::clamp<Index>(max(ceil_div(effort.systems, lanes), effort.bodies / 2048), 1, host_.threads());
  return effort.operations * lane_seconds / static_cast<double>(lanes * threads);
}

/// Kernels keep the card's units about half busy.
double Accelerator::seconds_on_gpu(double operations, double chain) {
  const gpu::DeviceProperties& device = card_->gpu().properties();
  return max(operations / 64 * device.double_slowdown / device.cycles_per_second,
             chain * chained_seconds * max(device.double_slowdown / 16, 1));
}

void Accelerator::open(const Effort& effort) {
  if (context_.device == Device::cpu || effort.too_wide) return;
  card_.emplace(host_.operation(), context_,
                Workload{.bytes = effort.bytes,
                         .cpu_seconds = seconds_on_cpu(effort) * host_.threads(),
                         .waits = 3 + effort.chain * chained_seconds / wait_seconds});
}

void Accelerator::close() {
  context_.device = Device::cpu;
  // A new executor notes that the call has run on the CPU.
  has_run_ ? card_.reset() : void(card_.emplace(host_.operation(), context_, Workload{}));
}

Index Accelerator::steps_within(double seconds, const Effort& effort) {
  // A team has only one multiprocessor, however idle the others are.
  const double of_teams = effort.team_per_step * card_->gpu().properties().multiprocessors;
  const double each = seconds_on_gpu(max(effort.operations_per_step, of_teams), effort.chain_per_step);
  return static_cast<Index>(std::clamp(seconds / each, 1.0, 1e7));
}

Index Accelerator::run(std::span<Lane> lanes) {
  try {
    return run_on_gpu(lanes);
  } catch (const Error& error) {
    // The systems are as they were.
    const bool of_the_gpu = error.kind() == Error::Kind::memory || error.kind() == Error::Kind::device;
    if (!of_the_gpu || !card_->can_fall_back()) throw;
  }
  return 0;
}

Index Accelerator::run_on_gpu(std::span<Lane> lanes) {
  const gpu::DeviceProperties& device = card_->gpu().properties();
  Teams teams = shape_of(lanes);
  bool fits = false;
  if constexpr (gpu::built) {
    fits = teams.integrator == Integrator::wisdom_holman ? fits_wisdom_holman(device, teams)
                                                         : fits_leapfrog_or_radau(device, teams);
  }
  if (!fits) return 0;

  const Index most_teams = min<Index>(device.memory_bytes / 4, 1 << 29) / bytes_of(teams);
  std::vector<Slice> slices;
  slices.reserve(lanes.size());
  Effort effort;
  for (Lane& lane : lanes) {
    if (std::ssize(slices) >= most_teams || lane.clock.integrator != teams.integrator) break;
    effort.add(physics_, *lane.system, static_cast<double>(lane.steps));
    Index first = lane.system->sources;
    do {
      slices.push_back({&lane, first});
      first += teams.columns - lane.system->sources;
    } while (first < lane.system->count());
  }
  const double seconds =
      3 * wait_seconds + effort.transfer_seconds() + seconds_on_gpu(effort.operations, effort.chain);
  if (context_.device == Device::automatic && seconds > seconds_on_cpu(effort)) return 0;

  teams.count = std::ssize(slices);
  if (const Index bytes = teams.count * bytes_of(teams); bytes > staging_bytes_) {
    staging_ = host_.scratch<std::byte>(bytes);
    staging_bytes_ = bytes;
  }
  teams = laid_out(teams, staging_.get());
  pack(teams, slices);
  const std::vector<Sighting> sightings = step(teams, effort);
  unpack(teams, slices);
  for (const Sighting& seen : sightings) {
    const auto [lane, first_tracer] = slices[seen.team];
    const Index sources = lane->system->sources;
    const Index slot = seen.body < sources ? seen.body : first_tracer + seen.body - sources;
    lane->contacts.push_back({seen.kind, slot, seen.other, lane->steps - seen.step});
  }
  has_run_ = true;
  return effort.systems;
}

void Accelerator::pack(const Teams& teams, const std::vector<Slice>& slices) const {
  parallel_for(host_, teams.count, grain_of(teams), [&](Index begin, Index end) {
    for (Index team = begin; team < end; ++team) {
      const auto [lane, first_tracer] = slices[team];
      const System& system = *lane->system;
      const Index tracers = min(system.count() - first_tracer, teams.columns - system.sources);
      teams.teams[team] = {.clock = lane->clock,
                           .growth = system.growth,
                           .dt = lane->dt,
                           .limit = lane->limit,
                           .steps = lane->steps,
                           .sources = static_cast<int>(system.sources),
                           .count = static_cast<int>(system.sources + tracers),
                           .repeats = first_tracer > system.sources};
      const auto copy_rows = [&, first = first_tracer](const double* from, int rows, double* to) {
        for (int number = 0; number < rows; ++number, from += system.count(), to += teams.columns)
          std::copy_n(from + first, tracers, std::copy_n(from, system.sources, to));
      };
      const Rows<double> state = teams.state_of(team);
      copy_rows(system.rows.data(), row::position, teams.properties_of(team).values);
      copy_rows(system.rows.data() + row::position * system.count(), teams.state_rows(), state.values);
      if (teams.has_tangents)
        copy_rows(system.tangent.data(), teams.state_rows(), &state(teams.state_rows(), 0));
    }
  });
}

void Accelerator::unpack(const Teams& teams, const std::vector<Slice>& slices) const {
  parallel_for(host_, teams.count, grain_of(teams), [&](Index begin, Index end) {
    for (Index number = begin; number < end; ++number) {
      const Team& team = teams.teams[number];
      const auto [lane, first_tracer] = slices[number];
      System& system = *lane->system;
      const auto copy_rows = [&, first = first_tracer](const double* from, double* to) {
        for (int k = 0; k < teams.state_rows(); ++k, from += teams.columns, to += system.count()) {
          if (!team.repeats) std::copy_n(from, team.sources, to);
          std::copy(from + team.sources, from + team.count, to + first);
        }
      };
      const Rows<double> state = teams.state_of(number);
      copy_rows(state.values, system.rows.data() + row::position * system.count());
      if (teams.has_tangents) copy_rows(&state(teams.state_rows(), 0), system.tangent.data());
      if (team.repeats) continue;
      system.growth = team.growth;
      lane->clock = team.clock;
      lane->arrived = team.arrived;
      lane->steps = team.done;
    }
  });
}

std::vector<Sighting> Accelerator::step(const Teams& on_host, const Effort& effort) {
  Executor& card = *card_;
  const gpu::DeviceProperties& device = card.gpu().properties();
  const Index bytes = on_host.count * bytes_of(on_host);
  const auto memory = card.scratch<std::byte>(bytes);
  const auto external = card.upload(physics_.external);
  const auto tally = card.scratch<Tally>(1);
  Teams teams = laid_out(on_host, memory.get());
  teams.physics = {physics_, {external.get(), physics_.external.size()}};
  teams.tally = tally.get();
  const Index expected = steps_within(device.launch_seconds / 2, effort);
  Stint stint{expected,
              effort.operations_per_step / 64 * device.double_slowdown / static_cast<double>(teams.count)};

  // If the buffer of sightings overflows, the steps are taken again with a larger one.
  for (teams.room = 256 + effort.bodies / 8;;) {
    const auto sightings = card.scratch<Sighting>(teams.room);
    teams.sightings = sightings.get();
    card.gpu().transfer(on_host.teams, memory.get(), bytes);
    card.fill_bytes(teams.tally, 1, 0);
    Tally found{};
    do {
      const auto began = std::chrono::steady_clock::now();
      card.fill_bytes(&teams.tally->unfinished, 1, 0);
      if constexpr (gpu::built) {
        teams.integrator == Integrator::wisdom_holman ? launch_wisdom_holman(card, teams, stint)
                                                      : launch_leapfrog_or_radau(card, teams, stint);
      }
      found = card.download(teams.tally);
      // Hard orbits take longer. So does waiting for another program's kernels, hence the bounds.
      const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - began;
      if (taken.count() > max(device.launch_seconds, 0.01))
        stint.steps = max(stint.steps / 2, ceil_div(expected, 16));
    } while (found.unfinished != 0);
    const auto count = static_cast<Index>(found.sightings);
    if (count > teams.room) {
      teams.room = count;
      continue;
    }
    card.gpu().transfer(memory.get(), on_host.teams, teams.count * changing_bytes(teams));
    card.gpu().wait();
    return card.download(teams.sightings, count);
  }
}

}  // namespace twinkern::jobs::nbody
