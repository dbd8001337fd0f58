/// Lends an Ensemble's systems to the GPU for some steps, where that is asked for or faster.
#pragma once

#include "nbody/ensemble/teams.hpp"

namespace twinkern::jobs::nbody {

/// What some steps cost, roughly, in operations on doubles.
struct Effort {
  void add(const Physics& physics, const System& system, double steps);
  double transfer_seconds() const { return bytes / 5e9; }

  double operations = 0;
  double chain = 0;                                    ///< The most that one thread of the GPU would do.
  double operations_per_step = 0, chain_per_step = 0;  ///< On the GPU.
  double team_per_step = 0;                            ///< The most that one team would do.
  double bytes = 0;                                    ///< To the GPU and back.
  Index systems = 0, bodies = 0;
  bool too_wide = false;  ///< Whether a system needs more threads than a team has.
};

class Accelerator {
 public:
  /// `host` is on the CPU.
  Accelerator(Executor& host, Device device, const Physics& physics);

  /// Opens the GPU, if this much work is worth the cost of starting it.
  void open(const Effort& effort);
  /// Leaves the rest of the run to the CPU.
  void close();
  bool is_open() const { return card_ && card_->on_gpu(); }
  /// How many steps all those systems can take in the time.
  Index steps_within(double seconds, const Effort& effort);

  /// Runs some of the first lanes, each until it has taken its steps, has arrived or has a contact that stops
  /// it. Returns how many. That is 0 if they are better left to the CPU, or only fit there.
  Index run(std::span<Lane> lanes);

 private:
  /// The part of a lane's system that a team holds: the sources, and the tracers from a slot on.
  struct Slice {
    Lane* lane;
    Index first_tracer;
  };

  double seconds_on_cpu(const Effort& effort) const;
  double seconds_on_gpu(double operations, double chain);
  Index run_on_gpu(std::span<Lane> lanes);
  /// Both take the teams on the host.
  void pack(const Teams& teams, const std::vector<Slice>& slices) const;
  void unpack(const Teams& teams, const std::vector<Slice>& slices) const;
  std::vector<Sighting> step(const Teams& on_host, const Effort& effort);

  Executor& host_;
  Context context_;
  const Physics& physics_;
  std::optional<Executor> card_;
  bool has_run_ = false;
  Scratch<std::byte> staging_;  ///< On the host. It is kept, since fresh pages are slow.
  Index staging_bytes_ = 0;
};

}  // namespace twinkern::jobs::nbody
