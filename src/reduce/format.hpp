/// Narrow types share the kernels of wider ones, which convert them as they load: the 8- and 16-bit types
/// become float32, and 32-bit integers float64. Both hold them exactly.
#pragma once

#include <limits>

#include "base/numbers.hpp"

namespace twinkern {

/// How the elements of an operation are stored.
struct Format {
  Format() = default;
  /// Of elements that are taken as `taken_bytes` wide.
  Format(DType stored, int taken_bytes)
      : dtype(stored),
        narrow_bytes(size_of(stored) < taken_bytes ? size_of(stored) : 0),
        bytes(size_of(stored)),
        greatest(stored == DType::boolean ? 1 : std::numeric_limits<int>::max()),
        sign_bit(stored == DType::int32 ? 1U << 31 : 0) {
    for (unsigned part = 0; part < 4; ++part) {
      constexpr unsigned zeros = 4, sign_of = 8;
      const unsigned low = part * narrow_bytes % 4, high = low + narrow_bytes - 1;
      const unsigned fill = is_signed_integer(stored) ? sign_of | high : zeros;
      const unsigned pair = low | (narrow_bytes == 1 ? fill : high) << 4;
      selectors[part] = bytes >= 4                  ? 0x3210
                        : stored == DType::bfloat16 ? pair << 8 | fill * 0x11
                                                    : pair | fill * 0x1100;
    }
  }

  /// Of the elements in a word, the one with the number `part`. If they are known to have so many `Bytes`,
  /// it takes an instruction less.
  template <class T, int Bytes = 0>
  TWINKERN_SHARED T widened(unsigned word, [[maybe_unused]] int part = 0) const {
    if constexpr (sizeof(T) == 8) {
      constexpr std::uint64_t units = std::uint64_t{0x433} << 52;  // 2^52, whose last place is 1.
      return bit_cast<double>(units | (word ^ sign_bit)) - bit_cast<double>(units | sign_bit);
    } else {
#ifdef __CUDA_ARCH__
      // Left to itself, the compiler would branch for each element.
      int bits;
      asm("prmt.b32 %0, %1, 0, %2;" : "=r"(bits) : "r"(word), "r"(selectors[part]));
      if (Bytes < 2) bits = min(bits, greatest);
      if (Bytes == 1) return static_cast<float>(bits);
      asm("{.reg .pred whole, half; .reg .b16 low, high; setp.lt.s32 whole, %1, %2; setp.eq.s32 half, %1, %2;"
          "mov.b32 {low, high}, %0; @half cvt.f32.f16 %0, low; @whole cvt.rn.f32.s32 %0, %0;}"
          : "+r"(bits)
          : "r"(static_cast<int>(dtype)), "n"(static_cast<int>(DType::float16)));
      return bit_cast<float>(bits);
#else
      return read_as<T>(&word, dtype, part);
#endif
    }
  }

  /// Zero if `data` is null.
  template <class T>
  TWINKERN_SHARED T read(const void* data, Index at) const {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_floating_point_v<T>) {
      // Without branches, behind which each of several loads would wait for the one before.
      const char* from = static_cast<const char*>(data) + at * bytes;
      const int size = data == nullptr ? 0 : bytes;
      unsigned low = 0, high = 0;
      if constexpr (sizeof(T) == 8) {
        asm volatile(
            "{.reg .pred four, eight; setp.eq.s32 four, %3, 4; setp.eq.s32 eight, %3, 8;"
            "@four ld.global.u32 %0, [%2]; @eight ld.global.v2.u32 {%0, %1}, [%2];}"
            : "+r"(low), "+r"(high)
            : "l"(from), "r"(size));
        const double converted = widened<T>(low);
        return size == 4 ? converted : bit_cast<double>(std::uint64_t{high} << 32 | low);
      } else {
        asm volatile(
            "{.reg .pred one, two, four; setp.eq.s32 one, %2, 1; setp.eq.s32 two, %2, 2;"
            "setp.eq.s32 four, %2, 4; @one ld.global.u8 %0, [%1]; @two ld.global.u16 %0, [%1];"
            "@four ld.global.u32 %0, [%1];}"
            : "+r"(low)
            : "l"(from), "r"(size));
        return widened<T>(low);
      }
    }
#else
    if constexpr (std::is_floating_point_v<T>) {
      if (narrow_bytes != 0 && data != nullptr) return read_as<T>(data, dtype, at);
    }
#endif
    return data == nullptr ? T{} : element<T>(data, at);
  }

  DType dtype = DType::float64;
  int narrow_bytes = 0;  ///< 0 if the elements are taken as they are stored.
  int bytes = 0;
  int greatest = 0;
  unsigned sign_bit = 0;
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
  if constexpr (Converting<Op>) return op.format.bytes;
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
