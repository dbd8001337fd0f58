/// Registers of samples that may end with their row, and the subtraction of a fit from them. Like
/// cpu/simd.hpp, this is compiled once for each instruction set.
#if defined(TWINKERN_RESIDUALS_DEFINED) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINKERN_RESIDUALS_DEFINED
#undef TWINKERN_RESIDUALS_DEFINED
#else
#define TWINKERN_RESIDUALS_DEFINED
#endif

HWY_BEFORE_NAMESPACE();
namespace twinkern::jobs::rows::HWY_NAMESPACE {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3

namespace hn = hwy::HWY_NAMESPACE;
using Doubles = hn::ScalableTag<double>;
using Floats = hn::Rebind<float, Doubles>;
using V = hn::Vec<Doubles>;
constexpr int lanes = static_cast<int>(hn::MaxLanes(Doubles{}));

HWY_INLINE V broadcast(double value) { return hn::Set(Doubles{}, value); }

/// The lanes that have samples: all, or the first so many.
struct AllLanes {
  static HWY_INLINE V load(const double* x) { return hn::LoadU(Doubles{}, x); }
  static HWY_INLINE V load(const float* x) { return hn::PromoteTo(Doubles{}, hn::LoadU(Floats{}, x)); }
  static HWY_INLINE V kept(V x) { return x; }
  static HWY_INLINE void store(V x, double* to) { hn::StoreU(x, Doubles{}, to); }
  static HWY_INLINE void store(V x, float* to) { hn::StoreU(hn::DemoteTo(Floats{}, x), Floats{}, to); }
};

struct FirstLanes {
  HWY_INLINE explicit FirstLanes(Index count)
      : doubles(hn::FirstN(Doubles{}, std::clamp<Index>(count, 0, lanes))),
        floats(hn::FirstN(Floats{}, std::clamp<Index>(count, 0, lanes))) {}

  HWY_INLINE V load(const double* x) const { return hn::MaskedLoad(doubles, Doubles{}, x); }
  HWY_INLINE V load(const float* x) const {
    return hn::PromoteTo(Doubles{}, hn::MaskedLoad(floats, Floats{}, x));
  }
  HWY_INLINE V kept(V x) const { return hn::IfThenElseZero(doubles, x); }
  HWY_INLINE void store(V x, double* to) const { hn::BlendedStore(x, doubles, Doubles{}, to); }
  HWY_INLINE void store(V x, float* to) const {
    hn::BlendedStore(hn::DemoteTo(Floats{}, x), floats, Floats{}, to);
  }

  hn::Mask<Doubles> doubles;
  hn::Mask<Floats> floats;
};

/// If it `Spills`, whole registers are stored past the end of each row.
template <bool Spills, class T>
HWY_INLINE void subtract_rows(const T* x, Index stride, Index rows, int length, const double* fits,
                              bool sloped, double first, T* out, Index out_stride) {
  const int whole = length / lanes * lanes;
  const FirstLanes rest(length - whole);
  const V first_positions = hn::Iota(Doubles{}, 0) + broadcast(first);
  for (Index r = 0; r < rows; ++r, x += stride, out += out_stride, fits += sloped ? 3 : 2) {
    const V origin = broadcast(fits[0]), level = broadcast(fits[1]), slope = broadcast(sloped ? fits[2] : 0);
    V position = first_positions;
    const auto residual = [&](V sample) HWY_ATTR TWINKERN_INLINED {
      if (!sloped) return sample - origin - level;
      return hn::NegMulAdd(slope, std::exchange(position, position + broadcast(lanes)),
                           sample - origin - level);
    };
    for (int k = 0; k < whole; k += lanes) AllLanes::store(residual(AllLanes::load(x + k)), out + k);
    if (whole == length) continue;
    const V last = residual(rest.load(x + whole));
    Spills ? AllLanes::store(last, out + whole) : rest.store(last, out + whole);
  }
}

template <class T>
bool subtract(const T* x, Index stride, Index rows, int length, const double* fits, bool sloped, double first,
              T* out, Index out_stride) {
  if (length % lanes == 0 || length > 64 || out_stride != length) {
    subtract_rows<false>(x, stride, rows, length, fits, sloped, first, out, out_stride);
    return true;
  }
  // A masked store stalls the next row's load if the arrays have the same page offset (4K aliasing).
  constexpr int room = 256;
  T buffer[room + lanes];
  for (Index r = 0, most = room / length; r < rows; r += most) {
    const Index count = min(most, rows - r);
    subtract_rows<true>(x + r * stride, stride, count, length, fits + r * (sloped ? 3 : 2), sloped, first,
                        buffer, length);
    std::copy_n(buffer, count * length, out + r * length);
  }
  return true;
}

#else

template <class T>
bool subtract(const T* /*x*/, Index /*stride*/, Index /*rows*/, int /*length*/, const double* /*fits*/,
              bool /*sloped*/, double /*first*/, T* /*out*/, Index /*out_stride*/) {
  return false;
}

#endif
}  // namespace twinkern::jobs::rows::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
