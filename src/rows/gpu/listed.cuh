/// Gives each warp of a launch one listed stretch of one row.
#pragma once

#include "reduce/gpu/common.cuh"
#include "rows/kernels.hpp"

namespace twinkern::jobs::rows {

constexpr int listed_warps = 4;

struct WarpStretch {
  /// Its length is 0 for a warp that is left over.
  __device__ __forceinline__ WarpStretch(Index first_block, const RowSet& rows, const Listed& listed) {
    const Index number = (first_block + blockIdx.x) * listed_warps + gpu::warp_index();
    if (number >= rows.count() * listed.count) return;
    const gpu::Division place = gpu::divide(number, rows.across ? rows.count() : listed.count);
    const Index stretch = rows.across ? place.quotient : place.remainder;
    row = gpu::locate(rows.across ? place.remainder : place.quotient, rows.inner);
    first = listed.bounds != nullptr ? listed.bounds[2 * stretch] : 0;
    length =
        static_cast<int>((listed.bounds != nullptr ? listed.bounds[2 * stretch + 1] : rows.length) - first);
  }

  /// Starts moving the stretch of a later warp into the L2 cache. `data` is the first sample of all.
  __device__ __forceinline__ void prefetch_ahead(const RowSet& rows, const void* data,
                                                 const RowStrides& strides, int sample_bytes) const {
    if (strides.step != 1 || gpu::lane_index() != 0) return;
    const auto [rows_ahead, start] = gpu::divide(first + gpu::prefetched_bytes / sample_bytes, rows.length);
    if (row.inner + rows_ahead >= rows.inner) return;
    gpu::prefetch(static_cast<const char*>(data) +
                      (strides.offset(row.outer, row.inner + rows_ahead) + start) * sample_bytes,
                  static_cast<int>(min<Index>(length, rows.length - start)) * sample_bytes);
  }

  /// The first of its samples that is not `missing(i)`, or else the last.
  template <class Missing>
  __device__ __forceinline__ int first_present(const Missing& missing) const {
    for (int start = 0; start < length; start += gpu::warp_size) {
      const int i = start + gpu::lane_index();
      if (const unsigned found = __ballot_sync(gpu::whole_warp, i < length && !missing(i)); found != 0)
        return start + __ffs(static_cast<int>(found)) - 1;
    }
    return length - 1;
  }

  gpu::RowPosition row{};
  Index first = 0;
  int length = 0;
};

}  // namespace twinkern::jobs::rows
