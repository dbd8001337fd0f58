/// Sparse matrices on the GPU. They are contiguous here, and are taken as compressed rows whatever their
/// `by_columns`.
#pragma once

#include "base/memory.hpp"
#include "gemv/sparse_product.hpp"

namespace twinkern::jobs::gemv {

struct Tile;
class IndexCheck;

struct Findings {
  bool invalid;  ///< Whether an index is out of range.
  bool split;    ///< Whether rows that are split between tiles need a second launch.
};

/// How a sparse matrix is shared among blocks.
struct Tiling {
  Scratch<Tile> tiles;
  Scratch<std::uint16_t> low_bits;    ///< Of the indices, if they are packed.
  std::shared_ptr<IndexCheck> check;  ///< Until it has been waited for.
  Findings findings{};
  void* sums = nullptr;  ///< Room for the sums of split rows in one product with one vector, or null.
};

/// Starts to cut the matrix into tiles, and to check its starts and, unless they are `trusted`, its indices.
Tiling tile_on_gpu(Executor& executor, const SparseMatrix& a, bool trusted);
/// Waits for the check, but not for what was queued after it.
const Findings& wait_for_check(Tiling& tiling);

/// Writes nothing if an index is out of range. Waits for the check if that is still running.
template <class T, class I>
void multiply_sparse_on_gpu(Executor& executor, const SparseProduct<T, I>& product, Tiling& tiling,
                            Index vectors);

// These need indices that have been checked.

/// Keeps 16 bits of each int32 index, for the tiles whose columns lie close together.
void pack_on_gpu(Executor& executor, const SparseMatrix& a, Tiling& tiling);
/// int64 numbers as int32, in a temporary.
ConstArrayView narrowed_on_gpu(Executor& executor, const ConstArrayView& numbers);
/// The same matrix compressed along its other axis, in temporaries, with each line's entries in the order in
/// which they were stored. Both extents and the number of entries must be under 2^31.
SparseMatrix recompressed_on_gpu(Executor& executor, const SparseMatrix& a);

}  // namespace twinkern::jobs::gemv
