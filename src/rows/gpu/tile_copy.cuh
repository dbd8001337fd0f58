/// Moves a tile of rows between global and shared memory, 16 bytes at a time where the layout allows.
#pragma once

#include "rows/gpu/loader.cuh"

namespace twinkern::jobs::rows {

/// The most rows and samples that a tile has, and their strides in shared memory. One of those is 1.
struct TileShape {
  int rows, length, row_pitch, step;
};

template <class T>
class TileCopy {
 public:
  /// The elements that a tile may be shifted by.
  static constexpr int slack = 16 / sizeof(T);

  TileCopy() = default;
  /// If `cropped`, a tile may have fewer samples than its shape. All rows of the array are `set.inner`.
  TileCopy(const TileShape& tile, bool cropped, const RowSet& set, const RowStrides& strides, int element_bytes,
           bool converts, int threads)
      : across_(tile.step != 1) {
    const gpu::TileWalk::Axis samples{tile.length, {strides.step, tile.step}};
    const gpu::TileWalk::Axis rows{tile.rows, {strides.inner, tile.row_pitch}};
    walk_ = SampleWalk({{across_ ? rows : samples, across_ ? samples : rows, {1, {}}}}, element_bytes, threads);
    const bool abut = across_ ? tile.rows == set.inner && tile.step == tile.rows
                              : !cropped && tile.row_pitch == tile.length;
    is_run_ = !converts && strides.step == tile.step &&
              (tile.rows == 1 || (abut && strides.inner == tile.row_pitch));
  }

  /// Whether a tile has no gaps in either memory.
  bool is_run() const { return is_run_; }

  /// Where a tile starts in the aligned `room`, so that it is aligned as it is in global memory.
  __device__ __forceinline__ T* place(T* room, const void* corner) const {
    return room + (is_run_ ? reinterpret_cast<std::uintptr_t>(corner) % 16 / sizeof(T) : 0);
  }

  /// `gpu::finish_copies` must follow.
  __device__ __forceinline__ void stage(int rows, int length, const void* corner, DType dtype, T* tile) const {
    if (!is_run_)
      return walk_.stage<T>(extents(rows, length), {}, corner, dtype, [&](int i) { return tile + i; });
    const auto* from = static_cast<const T*>(corner);
    for_each_piece(rows * length, from, [&]<class Piece>(int i, Piece) {
      gpu::start_copy(tile + i, reinterpret_cast<const Piece*>(from + i));
    });
  }

  __device__ __forceinline__ void store(int rows, int length, T* corner, const T* tile) const {
    if (!is_run_) return walk_.store(extents(rows, length), {}, corner, [&](int i) { return tile + i; });
    for_each_piece(rows * length, corner, [&]<class Piece>(int i, Piece) {
      *reinterpret_cast<Piece*>(corner + i) = *reinterpret_cast<const Piece*>(tile + i);
    });
  }

 private:
  __device__ __forceinline__ int3 extents(int rows, int length) const {
    return {across_ ? rows : length, across_ ? length : rows, 1};
  }

  template <class Move>
  static __device__ __forceinline__ void for_each_piece(int count, const T* run, const Move& move) {
    const int head = min(static_cast<int>(-reinterpret_cast<std::uintptr_t>(run) % 16 / sizeof(T)), count);
    const int end = count - (count - head) % slack;
#pragma unroll 2
    for (int i = head + gpu::thread_index() * slack; i < end; i += static_cast<int>(blockDim.x) * slack)
      move(i, uint4());
    const int i = gpu::thread_index() + (gpu::thread_index() < head ? 0 : end - head);
    if (i < count) move(i, T());
  }

  SampleWalk walk_;
  bool across_, is_run_;
};

}  // namespace twinkern::jobs::rows
