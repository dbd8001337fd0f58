/// Moves tiles of samples to shared memory and back. Rare types are converted on the way, so that they share
/// the kernels of float32 and float64.
#pragma once

#include "reduce/gpu/tile_walk.cuh"
#include "rows/kernels.hpp"

namespace twinkern::jobs::rows {

/// For a type that is narrower than T.
template <class T>
__device__ __forceinline__ T widened(unsigned bits, DType dtype) {
  if constexpr (sizeof(T) == 8) {
    return dtype == DType::int32 ? static_cast<T>(static_cast<int>(bits)) : static_cast<T>(bits);
  } else {
    const auto half = static_cast<std::uint16_t>(bits);
    const int unused = dtype == DType::int8 ? 24 : dtype == DType::int16 ? 16 : 0;
    const int whole = static_cast<int>(min(bits, dtype == DType::boolean ? 1U : ~0U) << unused) >> unused;
    return dtype == DType::float16    ? unpack(Float16{half})
           : dtype == DType::bfloat16 ? unpack(BFloat16{half})
                                      : static_cast<float>(whole);
  }
}

/// A TileWalk whose first axis is a line of samples, and whose second has lines.
class SampleWalk {
 public:
  using Place = gpu::TileWalk::Place;

  SampleWalk() = default;
  SampleWalk(const std::array<gpu::TileWalk::Axis, 3>& axes, int element_bytes, int threads)
      : walk_(axes, element_bytes, threads),
        line_(axes[0].extent),
        gap_(axes[1].step.slot - line_.value),
        bytes_(element_bytes),
        dense_(axes[0].step.address == 1 && (axes[1].step.address == line_.value || axes[1].extent == 1) &&
               axes[2].extent == 1) {}

  /// Starts to copy the samples to `*slot(int)`. `gpu::finish_copies` must follow.
  template <class T, class Slot>
  __device__ __forceinline__ void stage(int3 extents, const void* corner, DType dtype,
                                        const Slot& slot) const {
    if constexpr (std::is_floating_point_v<T>) {
      if (dtype != floating_type(sizeof(T) == 8)) {
        const auto read = [&](Place at) -> unsigned {
          return sizeof(T) == 8 ? at.as<std::uint32_t>()
                 : bytes_ == 1  ? at.as<std::uint8_t>()
                                : at.as<std::uint16_t>();
        };
        return gather(extents, corner, bytes_, read,
                      [&](Place at, unsigned bits) { *slot(at.slot) = widened<T>(bits, dtype); });
      }
    }
    gather(
        extents, corner, sizeof(T), [](Place) { return 0; },
        [&](Place at, int) { gpu::start_copy(slot(at.slot), &at.as<T>()); });
  }

  template <class T, class Slot>
  __device__ __forceinline__ void store(int3 extents, T* corner, const Slot& slot) const {
    gather(
        extents, corner, sizeof(T), [&](Place at) { return *slot(at.slot); },
        [](Place at, T value) { at.as<T>() = value; });
  }

 private:
  static constexpr int batch = 6;  ///< A thread of the moving mean takes a little over 16 samples.

  /// A tile without gaps in global memory takes a third of the instructions.
  template <class Read, class Write>
  __device__ __forceinline__ void gather(int3 extents, const void* corner, int bytes, const Read& read,
                                         const Write& write) const {
    using Value = decltype(read(Place()));
    if (!dense_ || extents.x != line_.value) return walk_.gather<batch>(extents, corner, read, write);
    const int last = extents.x * extents.y;
    const auto start = static_cast<Index>(__cvta_generic_to_global(corner));
#pragma unroll 1
    for (int i = gpu::lane_index() + gpu::warp_index() * batch * gpu::warp_size; i < last;
         i += batch * static_cast<int>(blockDim.x)) {
      const auto place = [&, address = start + Index{i} * bytes](int k) {
        const int step = k * gpu::warp_size;
        return Place{address + step * bytes, i + step + line_.quotient(i + step) * gap_};
      };
      Value values[batch] = {};
#pragma unroll
      for (int k = 0; k < batch; ++k) {
        if (k * gpu::warp_size < last - i) values[k] = read(place(k));
      }
#pragma unroll
      for (int k = 0; k < batch; ++k) {
        if (k * gpu::warp_size < last - i) write(place(k), values[k]);
      }
    }
  }

  gpu::TileWalk walk_;
  gpu::SmallDivisor line_;
  int gap_, bytes_;
  bool dense_;
};

}  // namespace twinkern::jobs::rows
