#include "reduce/cpu/gather.hpp"

#include <algorithm>

#include "cpu/instruction_sets.hpp"

namespace twinkern::cpu {
namespace {

template <class T>
TWINKERN_SHARED void pick_alternate(const T* from, Index count, T* to) {
  TWINKERN_SIMD
  for (Index i = 0; i < count; ++i) to[i] = from[2 * i];
}

template <DType Type, class To>
TWINKERN_SHARED void widen(const void* from, Index count, To* to) {
  // Rows are read in short pieces, with work in between that hides the wait for the next.
  for (Index byte = 0; byte < count * size_of(Type); byte += 64)
    prefetch(static_cast<const char*>(from) + prefetched_bytes + byte);
  TWINKERN_SIMD
  for (Index i = 0; i < count; ++i) to[i] = read_as<To>(from, Type, i);
}

template <class T>
void gather_line(InstructionSet set, const T* from, Index count, Index stride, T* to, Index to_stride) {
  if (stride == 2 && to_stride == 1) {
    // One of two channels, or one part of complex numbers.
    with_instruction_set(set, [&]() TWINKERN_INLINED { pick_alternate(from, count, to); });
  } else if (stride == 1 && to_stride == 1 && count >= 16) {
    std::copy_n(from, count, to);
  } else {
#pragma GCC unroll 4
    for (Index i = 0; i < count; ++i) to[i * to_stride] = from[i * stride];
  }
}

}  // namespace

void gather(InstructionSet set, const void* from, int bytes, Index lines, Index line_stride, Index count,
            Index stride, void* to) {
  const auto gather_as = [&]<class T>(T) {
    const auto* in = static_cast<const T*>(from);
    auto* out = static_cast<T*>(to);
    if (line_stride == count * stride) return gather_line(set, in, lines * count, stride, out, 1);
    if (lines > count) {
      for (Index i = 0; i < count; ++i) gather_line(set, in + i * stride, lines, line_stride, out + i, count);
    } else {
      for (Index line = 0; line < lines; ++line)
        gather_line(set, in + line * line_stride, count, stride, out + line * count, 1);
    }
  };
  // A complex64 is aligned to four bytes only.
  if (bytes == 8) return gather_as(Complex<std::uint32_t>{});
  bytes == 16 ? gather_as(Complex<std::uint64_t>{}) : with_unsigned_type(bytes, gather_as);
}

void gather_widened(InstructionSet set, const void* from, DType dtype, Index lines, Index line_stride,
                    Index count, Index stride, void* to, void* spare) {
  if (stride != 1 || (lines > 1 && line_stride != count)) {
    gather(set, from, size_of(dtype), lines, line_stride, count, stride, spare);
    from = spare;
  }
  count *= lines;
  with_instruction_set(set, [=]() TWINKERN_INLINED {
    auto* floats = static_cast<float*>(to);
    switch (dtype) {
      case DType::boolean: return widen<DType::boolean>(from, count, floats);
      case DType::int8: return widen<DType::int8>(from, count, floats);
      case DType::uint8: return widen<DType::uint8>(from, count, floats);
      case DType::int16: return widen<DType::int16>(from, count, floats);
      case DType::uint16: return widen<DType::uint16>(from, count, floats);
      case DType::float16: return widen<DType::float16>(from, count, floats);
      case DType::bfloat16: return widen<DType::bfloat16>(from, count, floats);
      case DType::int32: return widen<DType::int32>(from, count, static_cast<double*>(to));
      default: return widen<DType::uint32>(from, count, static_cast<double*>(to));
    }
  });
}

}  // namespace twinkern::cpu
