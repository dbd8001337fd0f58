/// Moves a tile with three axes and any strides between global and shared memory. Threads follow each other
/// in the order of the memory, so accesses coalesce, and each then steps by constants, which takes no
/// division.
#pragma once

#include <cuda_pipeline_primitives.h>

#include <array>

#include "reduce/gpu/common.cuh"

namespace twinkern::gpu {

/// Division by one multiplication. Exact while dividend * divisor < 2^31.
struct SmallDivisor {
  SmallDivisor(Index by = 1) : value(static_cast<int>(by)), factor((1U << 31) / value + 1) {}

  __device__ __forceinline__ int quotient(int of) const { return static_cast<int>(__umulhi(2 * of, factor)); }
  __device__ __forceinline__ int remainder(int of) const { return of - quotient(of) * value; }

  int value;
  unsigned factor;
};

/// Starts an asynchronous copy to shared memory, which bypasses the registers.
template <class T>
__device__ __forceinline__ void start_copy(void* to, const T* from) {
#pragma unroll
  for (unsigned done = 0; done < sizeof(T); done += alignof(T))
    __pipeline_memcpy_async(static_cast<char*>(to) + done, reinterpret_cast<const char*>(from) + done,
                            alignof(T));
}

/// A barrier that also waits for the block's copies.
__device__ __forceinline__ void finish_copies() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
}

/// An element in shared memory, where it takes a bank at least.
template <class T, int Bytes = max<int>(sizeof(T), 4)>
struct alignas(Bytes) Slot {
  T value;
};

class TileWalk {
 public:
  /// An element of a tile, or the way from one to the next.
  struct Place {
    Index address = 0;  ///< In global memory.
    int slot = 0;       ///< In shared memory.

    template <class T>
    __device__ __forceinline__ T& as() const {
      return *static_cast<T*>(__cvta_global_to_generic(address));
    }
    __device__ __forceinline__ Place moved(const Place& by, int times = 1) const {
      return {address + times * by.address, slot + times * by.slot};
    }
  };
  struct Axis {
    Index extent;
    Place step;  ///< With its address in elements.
  };

  TileWalk() = default;
  TileWalk(std::array<Axis, 3> axes, int element_bytes, int threads) {
    for (Axis& axis : axes) axis.step.address *= element_bytes;
    std::array order{0, 1, 2};
    std::ranges::sort(order, {}, [&](int axis) { return std::abs(axes[axis].step.address); });
    std::array<Index, 3> passes{};
    for (const int axis : order) {
      const Index extent = max<Index>(axes[axis].extent, 1);
      const Index left = threads / threads_;
      passes[axis] = ceil_div(extent, left);
      const auto lanes = static_cast<int>(min(extent, left));
      const Place& step = axes[axis].step;
      loops_[axis] = {axis, threads_, lanes, step, {lanes * step.address, lanes * step.slot}};
      threads_ *= lanes;
    }
    std::ranges::sort(loops_, {}, [&](const Loop& loop) { return passes[loop.axis]; });
  }

  /// Calls `write(Place, read(Place))` for this thread's share, with `Batch` reads in flight together.
  /// `extents` are at most those of the axes.
  template <int Batch, class Read, class Write>
  __device__ __forceinline__ void gather(int3 extents, const void* corner, const Read& read,
                                         const Write& write) const {
    for_each_line(extents, corner, [&](Place place, int count) {
#pragma unroll 1
      for (; count > 0; count -= Batch) {
        decltype(read(place)) values[Batch] = {};
        Place ahead = place;
#pragma unroll
        for (int i = 0; i < Batch; ++i, ahead = ahead.moved(loops_[2].pass)) {
          if (i < count) values[i] = read(ahead);
        }
#pragma unroll
        for (int i = 0; i < Batch; ++i, place = place.moved(loops_[2].pass)) {
          if (i < count) write(place, values[i]);
        }
      }
    });
  }

  template <class Visit>
  __device__ __forceinline__ void for_each(int3 extents, const void* corner, const Visit& visit) const {
    gather<4>(
        extents, corner, [](Place) { return 0; }, [&](Place at, int) { visit(at); });
  }

  /// Starts to copy the tile to shared memory. `finish_copies` must follow.
  template <class T, int Bytes>
  __device__ __forceinline__ void stage(int3 extents, const T* corner, Slot<T, Bytes>* tile) const {
    if constexpr (sizeof(T) >= 4) {
      for_each(extents, corner, [&](Place at) { start_copy(tile + at.slot, &at.as<T>()); });
    } else {
      gather<16>(
          extents, corner, [](Place at) { return Alone<T>(at.as<T>()); },
          [&](Place at, T value) { tile[at.slot].value = value; });
    }
  }

  template <class T, class Read>
  __device__ __forceinline__ void store(int3 extents, T* corner, const Read& read) const {
    gather<4>(extents, corner, read, [](Place at, T value) { at.as<T>() = value; });
  }

 private:
  struct Loop {
    int axis;
    SmallDivisor spacing, lanes;  ///< So many threads, so far apart, share the axis.
    Place step, pass;

    __device__ __forceinline__ int first() const { return lanes.remainder(spacing.quotient(thread_index())); }
    __device__ __forceinline__ int count(int3 extents) const {
      return lanes.quotient((axis == 0   ? extents.x
                             : axis == 1 ? extents.y
                                         : extents.z) +
                            lanes.value - 1 - first());
    }
  };

  template <class Line>
  __device__ __forceinline__ void for_each_line(int3 extents, const void* corner, const Line& line) const {
    if (thread_index() >= threads_) return;
    Place plane{static_cast<Index>(__cvta_generic_to_global(corner))};
#pragma unroll
    for (const Loop& loop : loops_) plane = plane.moved(loop.step, loop.first());
    const int lines = loops_[1].count(extents);
    const int count = loops_[2].count(extents);
#pragma unroll 1
    for (int planes = loops_[0].count(extents); planes > 0; --planes, plane = plane.moved(loops_[0].pass)) {
      Place start = plane;
#pragma unroll 1
      for (int i = 0; i < lines; ++i, start = start.moved(loops_[1].pass)) line(start, count);
    }
  }

  Loop loops_[3];  ///< The one with the most passes is last.
  int threads_ = 1;
};

}  // namespace twinkern::gpu
