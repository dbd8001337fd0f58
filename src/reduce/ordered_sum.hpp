/// The one order in which every sum is taken, and what an operation must supply to be reduced in it.
///
/// A row is cut into chunks of 1,024 elements. Element i of a chunk joins strand i mod 128 of that chunk, and
/// a strand adds its eight elements in sequence, starting from zero. The strands of the whole row are then
/// added as a binary tree, neighbours first. The order depends on the row's length alone. A warp with four
/// elements a thread and a row of SIMD registers both fit it, along either axis, and any aligned run of 2^k
/// strands is a subtree that can be summed anywhere.
///
/// Kernels pad the tree with zeros or skip the padding as suits them. That can change only the sign of a zero
/// total, so an operation adds +0 to its total before it uses it. It may then also start from -0, whose
/// addition the compiler can leave out.
///
/// An operation has
///   Element, Sum, Row                   what is stored, what is accumulated, what is constant along a row
///   data, strides                       the elements
///   Sum zero()
///   Row row(outer, inner)               unless Row is char, `row_of` the row's element of `origins`
///   weights(outer, i)                   what indexes the weights from element i on: a pointer or a Ramp
///   Sum add(Sum, Element, Row, weight)
///   Sum merge(Sum, Sum)                 commutative
///   void finish(outer, inner, Row, Sum) stores the row's result
/// and, if its elements may be stored in a narrower type, their `format`,
/// and, if it also rewrites each element from its row's total,
///   Fit, Rewritten                      what is known of a row once it is summed, and what is written
///   out, out_strides
///   Fit fit(Row, Sum)
///   Rewritten rewrite(Element, Fit, weight)
#pragma once

#include <cstdlib>

#include "reduce/format.hpp"

namespace twinkern {

constexpr int strands_per_chunk = 128;
constexpr int strand_length = 8;
constexpr int chunk_length = strands_per_chunk * strand_length;

/// For rows that are segments of longer ones. `keep` only stores their sums in `RowSet::relayed`; `give`
/// finishes them from the whole rows' sums, which it reads there.
enum class Relay : char { none, keep, give };

/// On the GPU one launch may take several layers of rows, which differ only in where they lie.
TWINKERN_SHARED Index present_layer() {
#ifdef __CUDA_ARCH__
  return blockIdx.y;
#else
  return 0;
#endif
}

constexpr Index most_layers = 1024;

/// outer x inner rows of one length.
struct RowSet {
  Index length, inner = 1, outer = 1;
  /// Neighbours in memory belong to neighbouring rows (inner stride 1), not to the same one.
  bool across = false;
  Relay relay = Relay::none;
  void* relayed = nullptr;  ///< A Sum for each row, on the device.
  int layers = 1;

  TWINKERN_SHARED Index count() const { return inner * outer; }
  Index count_in_all_layers() const { return count() * layers; }
  /// Numbers the rows of all layers.
  TWINKERN_SHARED Index number(Index in_layer) const { return present_layer() * count() + in_layer; }
};

/// In elements.
struct RowStrides {
  Index step = 0, inner = 0, outer = 0, layer = 0;

  TWINKERN_SHARED Index offset(Index at_outer, Index at_inner) const {
    return at_outer * outer + at_inner * inner + present_layer() * layer;
  }
};

/// Whether rows lie closer to their neighbours than their own elements do to each other.
inline bool side_by_side(const RowStrides& strides, Index rows) {
  return rows > 1 && strides.inner != 0 && std::abs(strides.inner) < std::abs(strides.step);
}

/// Weights that count up in steps of one.
struct Ramp {
  double first;

  TWINKERN_SHARED double operator[](int i) const { return first + i; }
};

template <class Op>
concept Rewriting = requires {
  typename Op::Fit;
};

/// Whether its weights are in memory.
template <class Op>
constexpr bool weighted = std::is_pointer_v<decltype(std::declval<Op>().weights(0, 0))>;

/// If not, `Row{}` serves for every row.
template <class Op>
TWINKERN_SHARED bool has_origins([[maybe_unused]] const Op& op) {
  if constexpr (requires { op.origins; })
    return !std::is_floating_point_v<typename Op::Element> || op.origins.data != nullptr;
  return false;
}

template <class Op>
struct FitOf {
  using Type = char;
};
template <Rewriting Op>
struct FitOf<Op> {
  using Type = typename Op::Fit;
};

class Executor;

namespace gpu {
template <class Op>
struct Reduction {
  static void run(Executor& executor, const RowSet& rows, const Op& op);
};
}  // namespace gpu

/// Adds values in the order of the tree, holding one partial sum per level.
template <class Op>
class SumTree {
 public:
  using Sum = typename Op::Sum;

  TWINKERN_SHARED explicit SumTree(const Op& op) : op_(op) {}

  TWINKERN_SHARED void add(Sum value) {
    for (Index carry = count_++; carry % 2 == 1; carry /= 2) value = op_.merge(levels_[--depth_], value);
    levels_[depth_++] = value;
  }

  /// Leaves the tree empty.
  TWINKERN_SHARED Sum take_total() {
    Sum value = op_.zero();
    while (depth_ > 0) value = op_.merge(levels_[--depth_], value);
    count_ = 0;
    return value;
  }

 private:
  const Op& op_;
  Sum levels_[64];
  Index count_ = 0;
  int depth_ = 0;
};

}  // namespace twinkern
