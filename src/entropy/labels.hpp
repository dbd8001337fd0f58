/// The passes that turn a piece of the inputs, with its halo, into one array of 32-bit labels. Borders, masks
/// and bins end here: the sliding kernels see only labels.
#pragma once

#include "entropy/coding.hpp"
#include "twinkern/entropy.hpp"

namespace twinkern::jobs::entropy {

struct LabelPass {
  Source first, second, mask;  ///< `second` has no data if there is one input.
  Coder first_coder, second_coder;
  bool is_joint;  ///< If not, the second input only says which points count.
  Border border;
  Box image;
  Box corner;  ///< Of the halo, in the image's coordinates.
  Box strides;
  std::uint32_t* labels;
  std::uint32_t missing;  ///< The label of a point that is not counted.
  Numbering sparse;       ///< If it has slots, the labels are its slots, for NumberPass.
  /// The commonest case, which takes a shorter way.
  bool one_table =
      first_coder.table != nullptr && second.data == nullptr && mask.data == nullptr && sparse.slots == 0;

  /// Moves a coordinate into the image. False if the border is cropped and it lies outside.
  template <class T>
  TWINKERN_SHARED bool resolve(T& at, T extent) const {
    if (static_cast<std::make_unsigned_t<T>>(at) < static_cast<std::make_unsigned_t<T>>(extent)) return true;
    if (border == Border::crop) return false;
    const T period = border == Border::wrap ? extent : 2 * extent;
    at %= period;
    if (at < 0) at += period;
    if (at >= extent) at = period - 1 - at;
    return true;
  }

  TWINKERN_SHARED std::uint32_t label(Index z, Index y, Index x) const {
    if (!resolve(z, image.z) || !resolve(y, image.y) || !resolve(x, image.x)) return missing;
    return label_inside(z, y, x);
  }

  TWINKERN_SHARED std::uint32_t dense_label(std::uint32_t a, std::uint32_t b) const {
    return is_joint ? a * static_cast<std::uint32_t>(second_coder.codes) + b : a;
  }

  TWINKERN_SHARED std::uint32_t label_inside(Index z, Index y, Index x) const {
    if (one_table) return min(first_coder.table[first.narrow_bits(first.strides.offset(z, y, x))], missing);
    if (!mask.admits(z, y, x)) return missing;
    const Code a = first_coder.code(first, first.strides.offset(z, y, x));
    const Code b = second.data == nullptr ? a : second_coder.code(second, second.strides.offset(z, y, x));
    if (!a.counted || !b.counted) return missing;
    if (sparse.slots == 0)
      return dense_label(static_cast<std::uint32_t>(a.value), static_cast<std::uint32_t>(b.value));
    if (!is_joint) return sparse.enter(a.value);
    return sparse.enter(narrowed(first_coder, a.value) << 32 | narrowed(second_coder, b.value));
  }

  /// As a classifier for `tally`, for which `missing` has all its bits set.
  TWINKERN_SHARED int slot(Index z, Index y, Index x) const {
    return static_cast<int>(label_inside(z, y, x));
  }

  /// Whether an x coordinate fits in 32 bits and a code in 31, as the SIMD and batched passes require.
  bool fits_in_words() const {
    const auto fits = [](const Coder& coder) { return (coder.codes - 1) >> 31 == 0; };
    return image.x < 1 << 29 && fits(first_coder) && (second.data == nullptr || fits(second_coder));
  }

  static TWINKERN_SHARED bool is_wide(const Coder& coder) { return (coder.codes - 1) >> 32 != 0; }
  TWINKERN_SHARED std::uint64_t narrowed(const Coder& coder, std::uint64_t code) const {
    return is_wide(coder) ? sparse.enter(code) : code;
  }

  TWINKERN_SHARED void operator()(Index z, Index y, Index x) const {
    const auto narrow = [](Index value) { return static_cast<std::uint32_t>(value); };
    labels[narrow(z) * narrow(strides.z) + narrow(y) * narrow(strides.y) + narrow(x)] =
        label(corner.z + z, corner.y + y, corner.x + x);
  }
};

/// Replaces slots by their numbers. The missing label is then the one after the last number, or
/// `least_missing` if that is greater.
struct NumberPass {
  static constexpr std::uint32_t no_slot = ~0U;

  std::uint32_t* labels;
  Numbering sparse;
  std::uint32_t least_missing;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index x) const {
    labels[x] = labels[x] == no_slot ? max(*sparse.count, least_missing) : sparse.numbers[labels[x]];
  }
};

}  // namespace twinkern::jobs::entropy
