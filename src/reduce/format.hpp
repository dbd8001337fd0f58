/// Narrow types share the kernels of wider ones, which convert them as they load: the 8- and 16-bit types
/// become float32, and 32-bit integers float64. Both hold them exactly.
#pragma once

#include "base/numbers.hpp"

namespace twinkern {

/// How the elements of an operation are stored.
struct Format {
  Format() = default;
  /// Of elements that are taken as `taken_bytes` wide.
  Format(DType stored, int taken_bytes)
      : dtype(stored),
        narrow_bytes(size_of(stored) < taken_bytes ? size_of(stored) : 0),
        greatest(stored == DType::boolean ? 1 : 1 << 16) {
    for (unsigned part = 0; part < 4; ++part) {
      constexpr unsigned zeros = 4, sign_of = 8;
      const unsigned low = part * narrow_bytes % 4, high = low + narrow_bytes - 1;
      const unsigned fill = is_signed_integer(stored) ? sign_of | high : zeros;
      const unsigned pair = low | (narrow_bytes == 1 ? fill : high) << 4;
      selectors[part] = stored == DType::bfloat16 ? pair << 8 | fill * 0x11 : pair | fill * 0x1100;
    }
  }

  /// Of the narrow elements in a word, the one with the number `part`. `MayBeBool` costs an instruction.
  template <class T, bool MayBeBool = true>
  TWINKERN_SHARED T widened(unsigned word, [[maybe_unused]] int part = 0) const {
    if constexpr (sizeof(T) == 8) {
      return dtype == DType::int32 ? static_cast<T>(static_cast<int>(word)) : static_cast<T>(word);
    } else {
#ifdef __CUDA_ARCH__
      int bits;
      asm("prmt.b32 %0, %1, 0, %2;" : "=r"(bits) : "r"(word), "r"(selectors[part]));
      if (is_integer(dtype)) return static_cast<float>(MayBeBool ? min(bits, greatest) : bits);
      return dtype == DType::float16 ? unpack(Float16{static_cast<std::uint16_t>(bits)})
                                     : bit_cast<float>(bits);
#else
      return read_as<T>(&word, dtype, part);
#endif
    }
  }

  template <class T>
  TWINKERN_SHARED T read(const void* data, Index at) const {
    if constexpr (std::is_floating_point_v<T>) {
      if (narrow_bytes != 0) {
        return widened<T>(sizeof(T) == 8      ? element<std::uint32_t>(data, at)
                          : narrow_bytes == 1 ? element<std::uint8_t>(data, at)
                                              : element<std::uint16_t>(data, at));
      }
    }
    return element<T>(data, at);
  }

  DType dtype = DType::float64;
  int narrow_bytes = 0;  ///< 0 if the elements are taken as they are stored.
  int greatest = 0;
  unsigned selectors[4] = {};  ///< For the GPU's byte permutation, which picks an element and extends it.
};

/// An operation whose `data` may point to narrower elements than its own.
template <class Op>
concept Converting = std::is_floating_point_v<typename Op::Element> && requires(const Op& op) {
  op.format;
};

template <class Op>
TWINKERN_SHARED bool converts([[maybe_unused]] const Op& op) {
  if constexpr (Converting<Op>) return op.format.narrow_bytes != 0;
  return false;
}

template <class Op>
TWINKERN_SHARED int stored_bytes([[maybe_unused]] const Op& op) {
  if constexpr (Converting<Op>) {
    if (converts(op)) return op.format.narrow_bytes;
  }
  return sizeof(typename Op::Element);
}

template <class Op>
TWINKERN_SHARED const char* address_of(const Op& op, Index at) {
  return reinterpret_cast<const char*>(op.data) + at * stored_bytes(op);
}

template <class Op>
TWINKERN_SHARED typename Op::Element element_of(const Op& op, Index at) {
  if constexpr (Converting<Op>) return op.format.template read<typename Op::Element>(op.data, at);
  return op.data[at];
}

}  // namespace twinkern
