/// The kernels of direct/resident.hpp. In that for steps, all blocks meet once in each.
#include <cooperative_groups.h>

#include "gpu/transfer_ring.hpp"
#include "nbody/gpu/resident.cuh"

namespace twinkern::jobs::nbody {
namespace {

using namespace resident;

/// A flag that another block, or the other device, writes.
TWINKERN_SHARED Flag read(const volatile Flag& flag) { return flag; }

/// With more, the blocks share the search for their extent.
constexpr Index most_targets_read_by_all = 2048;

/// `extents` is null, or has room for a key from each block of a cooperative launch.
template <class T>
__global__ void __launch_bounds__(most_threads, 1)
    accelerations_kernel(Index /*first_block*/, const __grid_constant__ Resident<T> bodies,
                         const __grid_constant__ Layout layout, typename Block<T>::Key* extents,
                         Flag* sound) {
  Block<T> block(bodies, layout);
  typename Block<T>::Key extent = 0;
  const int coordinates = bodies.targets != nullptr ? 3 * static_cast<int>(bodies.target_count) : 0;
  const int first = (extents != nullptr ? blockIdx.x * blockDim.x : 0) + thread_index();
  const int stride = (extents != nullptr ? gridDim.x : 1) * blockDim.x;
#pragma unroll 8
  for (int i = first; i < coordinates; i += stride) extent = max(extent, block.key_of(bodies.targets[i]));
  if (extents != nullptr) {
    extent = greatest_in_block(extent);
    if (thread_index() == 0) extents[blockIdx.x] = extent;
    cooperative_groups::this_grid().sync();
    if (threadIdx.x < gridDim.x) extent = __ldcg(extents + threadIdx.x);
  }
  const T* at = bodies.positions;
  block.place([&](int i) { return Body<T>{at[3 * i], at[3 * i + 1], at[3 * i + 2], 0}; }, extent);
  if (layout.whole_targets) {
    block.accelerate_whole_targets();
  } else {
    block.accelerate([](int /*i*/) { return 0; },
                     [&](int i, T acceleration, int /*held*/) { bodies.accelerations[i] = acceleration; });
  }
  block.tell(sound);
}

/// Past the L1 cache, which does not see what other blocks write.
template <class T>
__device__ __forceinline__ Body<T> load_fresh(const Body<T>* body) {
  struct Words {
    uint4 at[sizeof(Body<T>) / 16];
  } words;
#pragma unroll
  for (unsigned k = 0; k < sizeof(Body<T>) / 16; ++k)
    words.at[k] = __ldcg(reinterpret_cast<const uint4*>(body) + k);
  return bit_cast<Body<T>>(words);
}

__device__ __forceinline__ void meet_other_blocks([[maybe_unused]] bool clustered) {
  if (gridDim.x == 1) return __syncthreads();
#if __CUDA_ARCH__ >= 900
  if (clustered) return cooperative_groups::this_cluster().sync();
#endif
  cooperative_groups::this_grid().sync();
}

/// What the steps work on, so that the bodies stay as they are until all are known to be sound.
template <class T>
struct Draft {
  Body<T>* positions;  ///< Two sets: one is read while the next is written.
  T *velocities, *accelerations;
  Flag* sound;  ///< For each block.
};

template <class T>
__global__ void __launch_bounds__(most_threads, 1)
    steps_kernel(Index /*first_block*/, const __grid_constant__ Resident<T> bodies,
                 const __grid_constant__ Layout layout, const ResidentSteps<T> steps, const Draft<T> draft,
                 bool clustered) {
  struct Motion {
    T x, v;
  };
  Block<T> block(bodies, layout);
  const auto count = static_cast<int>(bodies.count);
  const auto last = static_cast<int>(steps.count);
  const auto positions = [&](int step) { return draft.positions + (step & 1) * count; };
  const auto coordinate = [&](int step, unsigned i) { return &positions(step)[i / 3].x + i % 3; };
  const auto load = [&](int step, int i) {
    return Motion{__ldcg(coordinate(step, i)), __ldcg(draft.velocities + i)};
  };
  const auto advance = [&](Motion& motion, T acceleration, double kick, double drift) {
    block.sound &=
        Advance<T>{kick, steps.damping, drift, &acceleration, &motion.v, &motion.x}(0, 0, 0).keys[0] == 0;
  };
  // Ends the step before this one, and begins this one, as far as there are such steps.
  const auto move = [&](int step, int i, T acceleration, Motion motion) {
    const double dt = step + 1 == last ? steps.last_dt : steps.dt;
    if (step > 0 && steps.leapfrog)
      advance(motion, acceleration, (step == last ? steps.last_dt : steps.dt) / 2, 0);
    if (step < last) advance(motion, acceleration, steps.leapfrog ? dt / 2 : dt, dt);
    *coordinate(step, i) = motion.x;
    draft.velocities[i] = motion.v;
    if (step == last) draft.accelerations[i] = acceleration;
  };

  const int first = blockIdx.x * blockDim.x + thread_index();
  for (int i = first; i < 3 * count; i += gridDim.x * blockDim.x)
    move(0, i, bodies.accelerations[i], {steps.positions[i], steps.velocities[i]});
  for (int step = 0; step < last; ++step) {
    meet_other_blocks(clustered);
    block.place([&](int i) { return load_fresh(positions(step) + i); }, 0);
    block.accelerate([&](int i) { return load(step, i); },
                     [&](int i, T acceleration, Motion motion) { move(step + 1, i, acceleration, motion); });
  }
  block.tell(draft.sound);
  meet_other_blocks(clustered);
  if (__syncthreads_and(threadIdx.x >= gridDim.x || read(draft.sound[threadIdx.x]) == passed) == 0) return;
  for (int i = first; i < 3 * count; i += gridDim.x * blockDim.x) {
    const Motion motion = load(last, i);
    steps.positions[i] = motion.x;
    steps.velocities[i] = motion.v;
    bodies.accelerations[i] = __ldcg(draft.accelerations + i);
  }
}

/// The blocks' flags. Kernels write them on the host, which is sooner done than a copy from the card.
class Verdict {
 public:
  Verdict(Session& session, const Layout& layout)
      : session_(session), flags_(pinned(session, layout.blocks)), count_(layout.blocks) {
    std::fill_n(flags(), count_, pending);
  }

  Flag* flags() const { return flags_.get(); }
  bool wait() const {
    session_.wait();
    return std::count(flags(), flags() + count_, passed) == count_;
  }
  /// The same for a kernel that never reads the flags. They arrive some microseconds before word of its end.
  bool watch() const {
    const auto until = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
    for (int block = 0; block < count_;) {
      if (const Flag flag = read(flags()[block]); flag == passed) {
        ++block;
      } else if (flag == failed || std::chrono::steady_clock::now() > until) {
        return wait();
      }
    }
    return true;
  }

 private:
  Session& session_;
  Scratch<Flag> flags_;
  int count_;
};

/// A whole number of blocks is resident at once, so the grid is never sliced.
Grid grid_of(const Layout& layout) { return {layout.blocks, layout.threads, {}, layout.shared_bytes}; }

template <class T>
double seconds_of(const DeviceProperties& device, const Layout& layout) {
  const double pairs =
      static_cast<double>(ceil_div(layout.groups, layout.blocks)) * layout.width * layout.tiles * layout.tile;
  return 4e-6 + arithmetic_cycles<T>(device, 24 * pairs) * device.multiprocessors / device.cycles_per_second;
}

}  // namespace

template <class T>
bool accelerate_resident(Executor& executor, const Resident<T>& bodies) {
  const Layout layout(executor.gpu().properties(), bodies);
  if (!layout.fits(executor.gpu().properties())) return false;
  const Verdict verdict(executor.gpu(), layout);
  using Key = typename Block<T>::Key;
  Grid grid = grid_of(layout);
  grid.cooperative = bodies.targets != nullptr && bodies.target_count > most_targets_read_by_all;
  const auto extents = grid.cooperative ? executor.scratch<Key>(layout.blocks) : Scratch<Key>();
  launch(executor.gpu(), accelerations_kernel<T>, grid, bodies, layout, extents.get(), verdict.flags());
  return verdict.watch();
}

template <class T>
Index resident_steps_per_launch(Executor& executor, const Resident<T>& bodies) {
  const DeviceProperties& device = executor.gpu().properties();
  const Layout layout(device, bodies);
  if (!layout.fits(device)) return 0;
  return static_cast<Index>(std::clamp(device.launch_seconds / seconds_of<T>(device, layout), 1.0, 1e6));
}

template <class T>
bool step_resident(Executor& executor, const Resident<T>& bodies, const ResidentSteps<T>& steps) {
  Session& session = executor.gpu();
  const Layout layout(session.properties(), bodies);
  const auto memory = executor.scratch<Body<T>>(4 * bodies.count);
  const Verdict verdict(session, layout);
  const auto part = [&](int number) { return memory.get() + number * bodies.count; };
  const Draft<T> draft{part(0), &part(2)->x, &part(3)->x, verdict.flags()};
  // The blocks of a cluster meet sooner than those of a grid.
  const bool clustered =
      layout.blocks == 1 || (layout.blocks <= most_in_cluster &&
                             layout.blocks <= largest_cluster(session, steps_kernel<T>, layout.threads));
  Grid grid = grid_of(layout);
  grid.cluster = clustered ? layout.blocks : 1;
  grid.cooperative = !clustered;
  launch(session, steps_kernel<T>, grid, bodies, layout, steps, draft, clustered);
  return verdict.wait();
}

#define TWINKERN_RESIDENT_IN(T)                                            \
  template bool accelerate_resident(Executor&, const Resident<T>&);        \
  template Index resident_steps_per_launch(Executor&, const Resident<T>&); \
  template bool step_resident(Executor&, const Resident<T>&, const ResidentSteps<T>&)

TWINKERN_RESIDENT_IN(float);
TWINKERN_RESIDENT_IN(double);

}  // namespace twinkern::jobs::nbody
