/// The small kernels between the launches of a moving mean whose windows are wider than a block.
#pragma once

#include "gpu/launch.cuh"
#include "rows/kernels.hpp"

namespace twinkern::jobs::rows {

/// Of some samples before an anchor, or from it on.
template <class W>
struct alignas(16) Partial {
  W sum;
  Index count;

  __device__ __forceinline__ Partial operator+(const Partial& other) const {
    return {sum + other.sum, count + other.count};
  }
};

/// What the launches hand on. An anchor's number counts those of all rows.
template <class T>
struct Relayed {
  typename CentredSamples<T>::Row* origins;  ///< [anchor]
  Partial<Wide<T>>* spans;                   ///< [anchor][backward, forward][span]
};

template <class T>
__device__ __forceinline__ Samples<T> samples_for(const AnyRows& rows) {
  return {nullptr, {}, 0, is_signed_integer(rows.dtype)};
}

/// The tries of one launch, and for each anchor the earliest that has succeeded, if any has.
struct Search {
  Index begin, end;
  Index* earliest;
};

/// A block to an anchor, since a long gap makes a long search.
template <class T>
__global__ void __launch_bounds__(1024)
    anchor_origins_kernel(Index first_block, AnyRows rows, Windows windows, Index first_anchor, Index anchors,
                          Relayed<T> relayed, Search search) {
  __shared__ unsigned long long earliest;
  Index& recorded = search.earliest[first_block + blockIdx.x];
  if (search.begin > 0 && (std::is_integral_v<T> || recorded < windows.tries())) return;
  const gpu::Division place = gpu::divide(first_block + blockIdx.x, anchors);
  const gpu::Division row = gpu::divide(place.quotient, rows.set.inner);
  const Index anchor = (first_anchor + place.remainder) * windows.width;
  const auto sample = [&](Index i) {
    return read_as<T>(rows.sample(row.quotient, row.remainder, i - windows.first_read), rows.dtype, 0);
  };
  if (threadIdx.x == 0) earliest = windows.tries();
  // The first try nearly always succeeds, so the first round has no other.
  bool found = false;
  for (Index done = search.begin; !std::is_integral_v<T> && __syncthreads_or(found) == 0 && done < search.end;
       done += done == 0 ? 1 : blockDim.x) {
    const Index tried = done == 0 ? 0 : done + threadIdx.x;
    const Index i = windows.tried_near(anchor, tried);
    found = tried < windows.tries() && i >= 0 && is_finite(convert<Wide<T>>(sample(i)));
    if (found) atomicMin(&earliest, tried);
  }
  if (threadIdx.x > 0) return;
  recorded = static_cast<Index>(earliest);
  relayed.origins[first_block + blockIdx.x] =
      windows.origin_near(samples_for<T>(rows), anchor, sample, recorded);
}

/// Replaces the totals of spans by the sums of those nearer the anchor. A warp takes one direction of an
/// anchor.
template <class W>
__global__ void __launch_bounds__(gpu::warp_size)
    spans_kernel(Index first_block, Partial<W>* spans, Index count) {
  using namespace gpu;
  const Index chain = first_block + blockIdx.x;
  const auto at = [&](Index i) -> Partial<W>& {
    return spans[chain * count + (chain % 2 == 1 ? i : count - 1 - i)];
  };
  Partial<W> base{};
  Partial<W> next = lane_index() < count ? at(lane_index()) : Partial<W>{};
  for (Index i = lane_index(); i - lane_index() < count; i += warp_size) {
    const Partial<W> total = next;
    if (i + warp_size < count) next = at(i + warp_size);
    Partial<W> own{};
#pragma unroll
    for (int lane = 0; lane < warp_size; ++lane) {
      if (lane == lane_index()) own = base;
      base = base + Partial<W>{shuffle(total.sum, lane), shuffle(static_cast<int>(total.count), lane)};
    }
    if (i < count) at(i) = own;
  }
}

}  // namespace twinkern::jobs::rows
