/// Leapfrog and Radau for teams, with all rows in shared memory. Small teams share a warp, and a larger one
/// is a block. Each thread of a team makes the same decisions for itself.
#include "nbody/ensemble/leapfrog.hpp"
#include "nbody/ensemble/radau.hpp"
#include "nbody/gpu/team.cuh"

namespace twinkern::jobs::nbody {
namespace {

using namespace gpu;

__constant__ const radau::Tables radau_tables{};

TWINKERN_SHARED int teams_in_block(const Teams& teams) { return max(warp_size / teams.columns, 1); }

/// One thread's view of its team, which does what cpu/batch.hpp does for a register of systems.
template <class Number>
class Batch {
 public:
  using T = Number;
  using V = double;

  /// `place` is the team's in the block. The work starts as zeros, as on the CPU.
  __device__ Batch(const Teams& teams, Index number, int place, Index steps, int work_rows)
      : physics(teams.physics),
        teams_(teams),
        number_(number),
        team_(teams.teams[number]),
        last_(min(team_.steps, team_.done + steps)),
        body_(thread_index() - place * teams.columns),
        members_(teams.columns >= warp_size ? whole_warp
                                            : ((1U << teams.columns) - 1) << place * teams.columns) {
    count = team_.count;
    sources = team_.sources;
    done = team_.done;
    const int columns = teams_in_block(teams) * teams.columns;
    rows = {shared_memory<T>() + place * teams.columns, columns};
    state = {&rows(row::position, 0), columns};
    work = {&state(teams.state_rows(), 0), columns};
    if (body_ >= count) return;
    for (int k = 0; k < row::position; ++k) rows(k, body_) = T(teams.properties_of(number)(k, body_));
    for (int k = 0; k < teams.state_rows(); ++k) state(k, body_) = load_state<T>(teams, number, k, body_);
    for (int k = 0; k < work_rows; ++k) work(k, body_) = T(0.0);
  }

  __device__ void store() {
    for (int k = 0; body_ < count && k < teams_.state_rows(); ++k)
      store_state(teams_, number_, k, body_, state(k, body_));
    if (body_ != 0) return;
    team_.done = done;
    team_.stopped = stopped;
    teams_.teams[number_] = team_;
    if (!stopped && !team_.arrived && done < team_.steps) raise_flag(&teams_.tally->unfinished);
  }

  template <class Held>
  static __device__ double part(const Held& number, int /*lane*/) {
    return value_of(number);
  }
  template <class F>
  __device__ __forceinline__ double gather(const F& f) const {
    return f(team_);
  }
  template <class F>
  __device__ __forceinline__ void for_lanes(unsigned bits, const F& f) {
    if (bits != 0) f(team_, 0);
  }

  __device__ void report(unsigned /*bits*/, Contact::Kind kind, Index body, Index other = -1) {
    if (body == body_) teams_.report({number_, done, kind, body_, static_cast<int>(other)});
    stopped = true;
  }
  __device__ __forceinline__ void report_if(bool seen, Contact::Kind kind, Index body, Index other = -1) {
    if (seen) report(1, kind, body, other);
  }
  __device__ bool has_steps_left() {
    stopped = (blockDim.x == warp_size ? __any_sync(members_, stopped) : __syncthreads_or(stopped)) != 0;
    return done < last_ && !stopped;
  }

  /// The team may read any row between two calls.
  template <class F>
  __device__ __forceinline__ void share(const F& f) const {
    meet();
    if (body_ < count) f(Index{body_}, Index{body_} + 1);
    meet();
  }

  __device__ __forceinline__ void add_external(const Vector<T>& at, Vector<T>& sum) const {
    sum = with_external(physics.external, at, sum);
  }

  __device__ void note_growth(double dt) {
    const double scale = team_.growth.add(abs(dt), squared_slopes(*this, History::position),
                                          squared_slopes(*this, History::velocity));
    if (scale == 1) return;
    for_bodies(*this, [&](Index body) {
      for (int k = 0; k < teams_.state_rows(); ++k) state(k, body).slope *= scale;
    });
  }

  const TeamPhysics& physics;
  Index count, sources, done;
  Rows<T> rows, state, work;
  bool stopped = false;

 private:
  __device__ __forceinline__ void meet() const {
    blockDim.x == warp_size ? __syncwarp(members_) : __syncthreads();
  }

  const Teams& teams_;
  Index number_;
  Team team_;
  Index last_;
  int body_;
  unsigned members_;
};

TWINKERN_SHARED int work_rows_of(const Teams& teams) {
  return teams.integrator == Integrator::radau ? BatchRadau<Batch<double>>::work_rows
                                               : BatchLeapfrog<Batch<double>>::work_rows;
}

template <class T, bool Radau>
__global__ void __launch_bounds__(Teams::most_threads)
    batches_kernel(Index first_block, const __grid_constant__ Teams teams, Index steps) {
  const int place =
      blockDim.x == warp_size && teams.columns <= warp_size / 2 ? thread_index() / teams.columns : 0;
  const Index number = (first_block + blockIdx.x) * teams_in_block(teams) + place;
  const bool is_spare = blockDim.x == warp_size && thread_index() >= teams_in_block(teams) * teams.columns;
  if (is_spare || number >= teams.count || teams.teams[number].stopped || teams.teams[number].arrived) return;
  Batch<T> batch(teams, number, place, steps, work_rows_of(teams));
  if constexpr (Radau) {
    BatchRadau<Batch<T>>(batch, radau_tables).run(teams.teams[number].dt == 0, true);
  } else {
    BatchLeapfrog<Batch<T>>(batch).run();
  }
  batch.store();
}

Index shared_bytes_of(const Teams& teams) {
  return Index{sizeof(double)} * (teams.has_tangents ? 2 : 1) *
         (system_rows(teams.integrator) + work_rows_of(teams)) * teams_in_block(teams) * teams.columns;
}

}  // namespace

bool fits_leapfrog_or_radau(const DeviceProperties& device, const Teams& teams) {
  return teams.columns <= Teams::most_threads && shared_bytes_of(teams) <= device.shared_bytes;
}

void launch_leapfrog_or_radau(Executor& executor, const Teams& teams, const Stint& stint) {
  const Grid grid{ceil_div(teams.count, teams_in_block(teams)),
                  static_cast<int>(round_up(teams.columns, warp_size)),
                  {0, stint.cycles_for(teams_in_block(teams))},
                  static_cast<int>(shared_bytes_of(teams))};
  const auto kernel = teams.integrator == Integrator::leapfrog ? batches_kernel<double, false>
                      : teams.has_tangents                     ? batches_kernel<Dual<double>, true>
                                                               : batches_kernel<double, true>;
  launch(executor.gpu(), kernel, grid, teams, stint.steps);
}

}  // namespace twinkern::jobs::nbody
