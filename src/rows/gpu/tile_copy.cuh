/// Moves a tile of rows between global and shared memory, 16 bytes at a time where the layout allows.
#pragma once

#include "rows/gpu/loader.cuh"

namespace twinkern::jobs::rows {

/// The most rows and samples that a tile has, and how far apart its rows are in shared memory.
struct TileShape {
  Index rows, length, pitch;
};

template <class T>
class TileCopy {
 public:
  TileCopy() = default;
  /// If `cropped`, a tile of several rows may have fewer samples than its shape. Elements that are
  /// `converted` move singly.
  TileCopy(const TileShape& tile, bool cropped, const RowStrides& strides, int element_bytes, bool converted,
           int threads)
      : walk_({{{tile.length, {strides.step, 1}},
                {tile.rows, {strides.inner, static_cast<int>(tile.pitch)}},
                {1, {}}}},
              element_bytes, threads),
        row_stride_(strides.inner),
        pitch_(static_cast<int>(tile.pitch)),
        abut_(!cropped && tile.pitch == tile.length && strides.inner == tile.length),
        is_run_(!converted && strides.step == 1 &&
                (tile.rows == 1 || abut_ ||
                 (strides.inner % slack == 0 && tile.pitch % slack == 0 && tile.length >= 512))) {}

  int pitch() const { return pitch_; }
  /// The elements of shared memory for so many rows.
  int room(Index rows) const { return static_cast<int>(round_up(rows * pitch_ + slack, 4)); }

  /// Whether a tile, or each of its rows, has no gaps and is aligned alike in both memories.
  bool is_run() const { return is_run_; }

  /// Where a tile starts in the aligned `room`, so that it is aligned as it is in global memory.
  __device__ __forceinline__ T* place(T* room, const void* corner) const {
    return room + (is_run_ ? reinterpret_cast<std::uintptr_t>(corner) % 16 / sizeof(T) : 0);
  }

  /// `gpu::finish_copies` must follow.
  __device__ __forceinline__ void stage(int rows, int length, const void* corner, DType dtype,
                                        T* tile) const {
    if (!is_run_) return walk_.stage<T>({length, rows, 1}, corner, dtype, [&](int i) { return tile + i; });
    for_each_piece(rows, length, static_cast<const T*>(corner), tile,
                   []<class Piece>(const T* from, T* to, Piece) {
                     gpu::start_copy(to, reinterpret_cast<const Piece*>(from));
                   });
  }

  __device__ __forceinline__ void store(int rows, int length, T* corner, const T* tile) const {
    if (!is_run_) return walk_.store({length, rows, 1}, corner, [&](int i) { return tile + i; });
    for_each_piece(rows, length, corner, tile, []<class Piece>(T* to, const T* from, Piece) {
      *reinterpret_cast<Piece*>(to) = *reinterpret_cast<const Piece*>(from);
    });
  }

 private:
  static constexpr int slack = 16 / sizeof(T);

  template <class Global, class Shared, class Move>
  __device__ __forceinline__ void for_each_piece(int rows, int length, Global* run, Shared* staged,
                                                 const Move& move) const {
    const int count = abut_ ? rows * length : length;
    const int head = min(static_cast<int>(-reinterpret_cast<std::uintptr_t>(run) % 16 / sizeof(T)), count);
    const int end = count - (count - head) % slack;
    const int step = static_cast<int>(blockDim.x) * slack;
    const int odd = gpu::thread_index() + (gpu::thread_index() < head ? 0 : end - head);
#pragma unroll 1
    for (int left = abut_ ? 1 : rows; left > 0; --left, run += row_stride_, staged += pitch_) {
#pragma unroll 1
      for (int i = head + gpu::thread_index() * slack; i < end; i += 4 * step) {
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          if (i + k * step < end) move(run + i + k * step, staged + i + k * step, uint4());
        }
      }
      if (odd < count) move(run + odd, staged + odd, T());
    }
  }

  SampleWalk walk_;
  Index row_stride_;
  int pitch_;
  bool abut_, is_run_;
};

}  // namespace twinkern::jobs::rows
