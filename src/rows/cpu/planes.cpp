#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "rows/cpu/planes.cpp"
#include "rows/cpu/planes.hpp"

#include "cpu/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace twinkern::jobs::rows::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Doubles = hn::ScalableTag<double>;
using Register = hn::Vec<Doubles>;
constexpr int lanes = static_cast<int>(hn::MaxLanes(Doubles()));

template <class T>
HWY_INLINE Register load(const T* from) {
  const auto samples = hn::LoadU(hn::Rebind<T, Doubles>(), from);
  if constexpr (sizeof(T) == 8) {
    return samples;
  } else if constexpr (sizeof(T) == 4) {
    return hn::PromoteTo(Doubles(), samples);
  } else {
    return hn::PromoteTo(Doubles(), hn::PromoteTo(hn::Rebind<std::int32_t, Doubles>(), samples));
  }
}

HWY_INLINE void store(Register values, double* to) { hn::StoreU(values, Doubles(), to); }
HWY_INLINE void store(Register values, float* to) {
  const hn::Rebind<float, Doubles> floats;
  hn::StoreU(hn::DemoteTo(floats, values), floats, to);
}

/// Element i of line l goes to element l of line i, for as many of each as there are lanes.
template <class From, class To>
HWY_INLINE void transpose(const From* from, Index from_pitch, To* to, Index to_pitch) {
  Register lines[lanes];
  TWINKERN_UNROLL
  for (int i = 0; i < lanes; ++i) lines[i] = load(from + i * from_pitch);
#if HWY_TARGET != HWY_SCALAR
  TWINKERN_UNROLL
  for (int round = 1; round < lanes; round *= 2) {
    Register dealt[lanes];
    TWINKERN_UNROLL
    for (int i = 0; i < lanes; i += 2) {
      dealt[i / 2] = hn::ConcatEven(Doubles(), lines[i + 1], lines[i]);
      dealt[(lanes + i) / 2] = hn::ConcatOdd(Doubles(), lines[i + 1], lines[i]);
    }
    TWINKERN_UNROLL
    for (int i = 0; i < lanes; ++i) lines[i] = dealt[i];
  }
#endif
  TWINKERN_UNROLL
  for (int i = 0; i < lanes; ++i) store(lines[i], to + i * to_pitch);
}

/// Prefetches a square further along the lines, since the hardware prefetcher misses this pattern.
template <class T>
HWY_INLINE void prefetch(const T* samples, const Plane& plane, Index line, Index i) {
  constexpr Index ahead = 32;
  if (line * sizeof(T) % 64 != 0 || plane.count <= 4 * ahead) return;
  TWINKERN_UNROLL
  for (int k = 0; k < lanes; ++k) __builtin_prefetch(samples + line + (i + ahead + k) * plane.step);
}

/// Calls `along(line, i)` for each register of a line, or `across(line, i)` for each square of them, or else
/// `one(line, i)`. A last register overlaps the one before.
template <class Along, class Across, class One>
HWY_INLINE void cover(const Plane& plane, const Along& along, const Across& across, const One& one) {
  const Index lines = plane.lines;
  const Index count = plane.count;
  if (plane.step == 1 && count >= lanes) {
    for (Index line = 0; line < lines; ++line) {
      for (Index i = 0; i < count; i += lanes) along(line, min(i, count - lanes));
    }
  } else if (plane.line_stride == 1 && count >= lanes && lines >= lanes) {
    for (Index i = 0; i < count; i += lanes) {
      for (Index line = 0; line < lines; line += lanes)
        across(min(line, lines - lanes), min(i, count - lanes));
    }
  } else {
    for (Index line = 0; line < lines; ++line) {
      for (Index i = 0; i < count; ++i) one(line, i);
    }
  }
}

template <class T>
void widen_as(const Plane plane, const void* samples, double* to) {
  const auto* from = static_cast<const T*>(samples);
  cover(
      plane,
      [=](Index line, Index i)
          HWY_ATTR { store(load(from + line * plane.line_stride + i), to + line * plane.pitch + i); },
      [=](Index line, Index i) HWY_ATTR {
        prefetch(from, plane, line, i);
        transpose(from + line + i * plane.step, plane.step, to + line * plane.pitch + i, plane.pitch);
      },
      [=](Index line, Index i)
          HWY_ATTR { to[line * plane.pitch + i] = from[line * plane.line_stride + i * plane.step]; });
}

template <class T>
void narrow_to(const Plane plane, const double* from, void* results) {
  auto* to = static_cast<T*>(results);
  cover(
      plane,
      [=](Index line, Index i)
          HWY_ATTR { store(load(from + line * plane.pitch + i), to + line * plane.line_stride + i); },
      [=](Index line, Index i) HWY_ATTR {
        prefetch(to, plane, line, i);
        transpose(from + line * plane.pitch + i, plane.pitch, to + line + i * plane.step, plane.step);
      },
      [=](Index line, Index i) HWY_ATTR {
        to[line * plane.line_stride + i * plane.step] = static_cast<T>(from[line * plane.pitch + i]);
      });
}

}  // namespace twinkern::jobs::rows::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinkern::jobs::rows {

void widen(InstructionSet set, const Plane& plane, const void* from, DType dtype, double* to) {
  const auto as = [&]<class T>(T) { TWINKERN_FOR_INSTRUCTION_SET(set, widen_as<T>)(plane, from, to); };
  if (size_of(dtype) == 8) return as(double{});
  if (dtype == DType::float32) return as(float{});
  if (dtype == DType::int32) return as(std::int32_t{});
  if (dtype == DType::int16) return as(std::int16_t{});
  if (dtype == DType::uint16) return as(std::uint16_t{});
  if (dtype == DType::uint8) return as(std::uint8_t{});
  for (Index line = 0; line < plane.lines; ++line) {
    for (Index i = 0; i < plane.count; ++i)
      to[line * plane.pitch + i] = read_as<double>(from, dtype, line * plane.line_stride + i * plane.step);
  }
}

void narrow(InstructionSet set, const Plane& plane, const double* from, void* to, bool is_double) {
  (is_double ? TWINKERN_FOR_INSTRUCTION_SET(set, narrow_to<double>)
             : TWINKERN_FOR_INSTRUCTION_SET(set, narrow_to<float>))(plane, from, to);
}

}  // namespace twinkern::jobs::rows
#endif
