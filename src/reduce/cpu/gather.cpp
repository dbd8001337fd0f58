#include "reduce/cpu/gather.hpp"

#include "cpu/instruction_sets.hpp"

namespace twinkern::cpu {
namespace {

template <class T>
void gather_line(const T* from, Index count, Index stride, T* to, Index to_stride) {
  if (stride == 2 && to_stride == 1) {
    // One of two channels, or one part of complex numbers.
    TWINKERN_SIMD
    for (Index i = 0; i < count; ++i) to[i] = from[2 * i];
  } else {
#pragma GCC unroll 4
    for (Index i = 0; i < count; ++i) to[i * to_stride] = from[i * stride];
  }
}

}  // namespace

void gather(const void* from, int bytes, Index lines, Index line_stride, Index count, Index stride,
            void* to) {
  const auto gather_as = [&]<class T>(T) {
    const auto* in = static_cast<const T*>(from);
    auto* out = static_cast<T*>(to);
    if (line_stride == count * stride) return gather_line(in, lines * count, stride, out, 1);
    if (lines > count) {
      for (Index i = 0; i < count; ++i) gather_line(in + i * stride, lines, line_stride, out + i, count);
    } else {
      for (Index line = 0; line < lines; ++line)
        gather_line(in + line * line_stride, count, stride, out + line * count, 1);
    }
  };
  // A complex64 is aligned to four bytes only.
  if (bytes == 8) return gather_as(Complex<std::uint32_t>{});
  bytes == 16 ? gather_as(Complex<std::uint64_t>{}) : with_unsigned_type(bytes, gather_as);
}

}  // namespace twinkern::cpu
