/// Converts samples on their way to shared memory, so that types share kernels.
#pragma once

#include "reduce/gpu/tile_walk.cuh"
#include "rows/kernels.hpp"

namespace twinkern::jobs::rows {

/// Calls `f` with a value of the type that samples are staged as: that of the results, which holds them
/// exactly, except for 64-bit integers.
template <class F>
void with_staged_type(DType dtype, const F& f) {
  if (dtype == DType::int64 || dtype == DType::uint64) return f(std::uint64_t{});
  if (is_complex_type(dtype)) return needs_double(dtype) ? f(Complex<double>{}) : f(Complex<float>{});
  with_precision(dtype, f);
}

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

/// Starts to copy the samples of a tile that are `present(Place)` to `*slot(Place)`. `gpu::finish_copies` must follow.
template <class T, class Present, class Slot>
__device__ __forceinline__ void stage_samples(const gpu::TileWalk& walk, int3 extents, const void* corner, DType dtype, const Present& present, const Slot& slot) {
  using Place = gpu::TileWalk::Place;
  if constexpr (std::is_floating_point_v<T>) {
    if (dtype != floating_type(sizeof(T) == 8)) {
      const bool bytes = dtype == DType::boolean || dtype == DType::int8 || dtype == DType::uint8;
      const auto read = [&](Place at) -> unsigned {
        if (!present(at)) return 0;
        return sizeof(T) == 8 ? at.as<std::uint32_t>() : bytes ? at.as<std::uint8_t>() : at.as<std::uint16_t>();
      };
      return walk.gather<8>(extents, corner, read, [&](Place at, unsigned bits) { *slot(at) = widened<T>(bits, dtype); });
    }
  }
  walk.for_each(extents, corner, [&](Place at) {
    if (present(at)) gpu::start_copy(slot(at), &at.as<T>());
  });
}

}  // namespace twinkern::jobs::rows
