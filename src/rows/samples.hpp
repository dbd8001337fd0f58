/// How the row operations see their input.
///
/// Signed and unsigned integers of one size share their kernels: both are read as unsigned, and flipping the
/// sign bit of a signed one adds a constant, which changes no difference and no order.
#pragma once

#include "reduce/ordered_sum.hpp"

namespace twinkern::jobs::rows {

/// What samples are accumulated in.
template <class T>
using Wide = std::conditional_t<is_complex<T>, Complex<double>, double>;

/// The identity of addition: x + -0 is x, even for x = -0.
template <class T>
TWINKERN_SHARED Wide<T> negative_zero() {
  return convert<Wide<T>>(Complex<double>{-0.0, -0.0});
}

/// What floating-point results are stored in.
template <class T>
using Floating = std::conditional_t<std::is_integral_v<T>, std::conditional_t<(sizeof(T) > 2), double, float>,
                                    Unpacked<T>>;

template <class T>
using RealOf = std::conditional_t<sizeof(Floating<T>) == (is_complex<T> ? 16 : 8), double, float>;

/// An array with a value per row, or per element, of the same set of rows.
template <class Void>
struct Operand {
  Void* data = nullptr;
  RowStrides strides;

  template <class T>
  TWINKERN_SHARED T& at(Index outer, Index inner) const {
    return static_cast<T*>(data)[strides.offset(outer, inner)];
  }
};

template <class T>
struct Samples {
  using Element = T;

  const T* data;
  RowStrides strides;
  Index length;
  bool is_signed;
  std::uint8_t greatest_byte;  ///< 1 for bool, where every other byte than 0 stands for 1; else 255.

  /// Positions are counted from the middle of the row, so that they sum to zero.
  TWINKERN_SHARED Ramp weights(Index /*outer*/, Index i) const {
    return {0.5 * static_cast<double>(2 * i + 1 - length)};
  }

  TWINKERN_SHARED T sign_bit() const {
    return is_signed ? static_cast<T>(T{1} << (8 * sizeof(T) - 1)) : T{0};
  }

  /// A sample in the form of an origin: an integer in unsigned order, anything else in float64.
  TWINKERN_SHARED auto held(T x) const {
    if constexpr (sizeof(T) == 1) {
      return min<std::uint32_t>(x ^ sign_bit(), greatest_byte);
    } else if constexpr (std::is_integral_v<T>) {
      return static_cast<std::conditional_t<(sizeof(T) < 8), std::uint32_t, T>>(x ^ sign_bit());
    } else {
      return convert<Wide<T>>(x);
    }
  }

  template <class Origin>
  TWINKERN_SHARED Wide<T> value_of(Origin origin) const {
    if constexpr (std::is_integral_v<T>) {
      return deviation(static_cast<T>(origin ^ sign_bit()), held(0));
    } else {
      return origin;
    }
  }

  /// x - origin. Integers are subtracted before they are rounded, so a large offset costs them nothing.
  template <class Origin>
  TWINKERN_SHARED Wide<T> deviation(T x, Origin origin) const {
    [[maybe_unused]] const auto value = held(x);
    if constexpr (!std::is_integral_v<T>) {
      return value - origin;
    } else if constexpr (sizeof(T) == 1) {
      // held(x) - origin, in the form that Hopper subtracts and clamps in one instruction.
      return min(static_cast<int>((x ^ sign_bit()) - origin), static_cast<int>(greatest_byte - origin));
    } else if constexpr (sizeof(T) < 4) {
      return static_cast<int>(value - origin);
    } else {
      const auto distance = static_cast<double>(value < origin ? origin - value : value - origin);
      return value < origin ? -distance : distance;
    }
  }

  static TWINKERN_SHARED bool missing(T x) {
    if constexpr (std::is_integral_v<T>) {
      return false;
    } else {
      return is_nan(unpack(x));
    }
  }
};

/// Samples that are taken relative to an origin per row, so that a constant row sums to exactly zero and an
/// offset does not eat the digits of what varies.
template <class T>
struct CentredSamples : Samples<T> {
  using Row = decltype(std::declval<Samples<T>>().held(T{}));

  /// Stored as the samples are. The origin is 0 without them, and where they are not finite.
  Operand<const void> origins;
  Format format;

  TWINKERN_SHARED Row row(Index outer, Index inner) const {
    return row_of(format.read<T>(origins.data, origins.strides.offset(outer, inner)));
  }

  /// Where the origins are the rows' own first samples, goes on to the first that is not NaN.
  TWINKERN_SHARED Row row_after_gaps(Index outer, Index inner) const {
    Index at = origins.strides.offset(outer, inner);
    T sample = format.read<T>(origins.data, at);
    for (Index left = origins.data == this->data ? this->length - 1 : 0; left > 0 && this->missing(sample);
         --left)
      sample = format.read<T>(origins.data, at += this->strides.step);
    return row_of(sample);
  }

  TWINKERN_SHARED Row row_of(T sample) const {
    const Row origin = this->held(sample);
    if constexpr (std::is_integral_v<T>) {
      return origin;
    } else {
      return is_finite(origin) ? origin : Row{};
    }
  }
};

/// A count with its reciprocal: three multiplications then divide as a division would, in a tenth of the
/// time.
struct Divisor {
  double value, reciprocal;

  static TWINKERN_SHARED Divisor of(double value) { return {value, 1 / value}; }

  friend TWINKERN_SHARED double operator/(double x, Divisor by) {
    const double rough = x * by.reciprocal;
    return is_finite(rough) ? fma(fma(-rough, by.value, x), by.reciprocal, rough) : rough;
  }
  friend TWINKERN_SHARED Complex<double> operator/(Complex<double> x, Divisor by) {
    return {x.re / by, x.im / by};
  }
};

/// The mean of samples whose deviations from `origin` add up to `total`.
TWINKERN_SHARED double mean_from(double origin, double total, Divisor count) {
  // Putting the origin back before dividing rounds the mean of integers correctly.
  const double whole = fma(origin, count.value, total);
  const bool restored = total != 0 && is_finite(whole);
  const double quotient = (restored ? whole : total) / count;
  return restored ? quotient : origin + quotient;
}

TWINKERN_SHARED Complex<double> mean_from(Complex<double> origin, Complex<double> total, Divisor count) {
  return {mean_from(origin.re, total.re, count), mean_from(origin.im, total.im, count)};
}

/// sum + Re(a conj(b))
TWINKERN_SHARED double add_product(double sum, double a, double b) { return fma(a, b, sum); }
TWINKERN_SHARED double add_product(double sum, Complex<double> a, Complex<double> b) {
  return fma(a.im, b.im, fma(a.re, b.re, sum));
}

}  // namespace twinkern::jobs::rows
