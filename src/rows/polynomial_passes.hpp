/// The passes, in the sense of exec/map.hpp, of rows/polynomials.cpp. All work in float64, and take the real
/// and the imaginary part of a complex row as two rows.
#pragma once

#include "exec/map.hpp"
#include "reduce/product.hpp"
#include "rows/samples.hpp"

namespace twinkern::jobs::rows {

constexpr int highest_order = 10;

/// Dense rows, in sets: row `j` of set `r` starts at `data + r * set_pitch + j * pitch`.
struct Vectors {
  double* data;
  Index pitch, set_pitch;

  TWINKERN_SHARED double* row(Index set, Index j = 0) const { return data + set * set_pitch + j * pitch; }
  TWINKERN_SHARED Vectors from(Index j, Index i = 0) const { return {row(0, j) + i, pitch, set_pitch}; }
};

/// Samples less their row's origin.
template <class T>
struct LoadDeviations {
  static constexpr bool independent = true;

  Samples<T> samples;
  Box strides;
  const T* origins;
  Box origin_strides;
  double* deviations;
  Box deviation_strides;
  Index imaginary;  ///< From a real part to its imaginary one.
  bool skip_nan;

  /// If `Along`, x runs along contiguous rows.
  template <bool Along = false>
  TWINKERN_SHARED void operator()(Index z, Index y, Index x) const {
    const T sample = samples.data[strides.offset(z, y, 0) + (Along ? x : x * strides.x)];
    auto origin = samples.held(origins[origin_strides.offset(z, y, Along ? 0 : x)]);
    if constexpr (!std::is_integral_v<T>) origin = is_finite(origin) ? origin : Wide<T>{};
    const Wide<T> deviation = samples.deviation(sample, origin);
    double* to = deviations + deviation_strides.offset(z, y, 0) + (Along ? x : x * deviation_strides.x);
    if constexpr (is_complex<T>) {
      const bool gap = skip_nan && is_nan(deviation);
      to[0] = gap ? not_a_number : deviation.re;
      to[imaginary] = gap ? not_a_number : deviation.im;
    } else {
      to[0] = deviation;
    }
  }
};

template <class T>
struct StoreResiduals {
  static constexpr bool independent = true;

  const double* residuals;
  Box residual_strides;
  Index imaginary;
  T* out;
  Box strides;

  template <bool Along = false>
  TWINKERN_SHARED void operator()(Index z, Index y, Index x) const {
    const double* from = residuals + residual_strides.offset(z, y, 0) + (Along ? x : x * residual_strides.x);
    T& to = out[strides.offset(z, y, 0) + (Along ? x : x * strides.x)];
    if constexpr (is_complex<T>) {
      to = convert<T>(Complex<double>{from[0], from[imaginary]});
    } else {
      to = convert<T>(from[0]);
    }
  }
};

/// Gram's polynomials, which are orthogonal on n evenly spaced points. With t counted from the middle, h
/// apart,
///   p[j+1] = t p[j] - b[j] p[j-1],   b[j] = h^2 j^2 (n^2 - j^2) / (4 (4 j^2 - 1)),   p[0] = 1.
/// The squared norm of p[j] is n b[1] ... b[j].
struct GramPolynomials {
  static constexpr bool independent = true;

  Vectors basis;
  int terms;
  double first_time, spacing;  ///< The spacing is a power of two that keeps times under 1.
  double b[highest_order + 1];
  double scales[highest_order + 1];  ///< The reciprocals of the squared norms.

  /// Polynomial j, from the two before it.
  TWINKERN_SHARED double next(int j, double time, double value, double previous) const {
    return fnma(b[j - 1], previous, time * value);
  }

  /// `Terms`, if not 0, is `terms`.
  template <int Terms = 0>
  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index i) const {
    const double time = fma(static_cast<double>(static_cast<int>(i)), spacing, first_time);
    double previous = 0;
    double value = 1;
    basis.row(0)[i] = value;
    TWINKERN_UNROLL
    for (int j = 1; j <= highest_order; ++j) {
      if (j >= (Terms > 0 ? Terms : terms)) break;
      const double raised = next(j, time, value, previous);
      previous = value;
      basis.row(0, j)[i] = value = raised;
    }
  }
};

/// Turns the products of rows with those polynomials into their coefficients.
struct ScaleCoefficients {
  double* coefficients;  ///< [row][term]
  GramPolynomials polynomials;

  TWINKERN_SHARED void operator()(Index /*z*/, Index r, Index j) const {
    coefficients[r * polynomials.terms + j] *= polynomials.scales[j];
  }
};

/// Subtracts from each row the combination of its basis that its coefficients give.
struct SubtractCombination {
  static constexpr bool independent = true;

  Vectors rows, basis;
  const double* coefficients;  ///< [row][term]
  int terms;

  template <int Terms = 0>
  TWINKERN_SHARED void operator()(Index /*z*/, Index r, Index i) const {
    double value = rows.row(r)[i];
    TWINKERN_UNROLL
    for (int j = 0; j <= highest_order; ++j) {
      if (j >= (Terms > 0 ? Terms : terms)) break;
      value = fnma(coefficients[r * terms + j], basis.row(r, j)[i], value);
    }
    rows.row(r)[i] = value;
  }
};

/// The polynomial of degree 0: 1 at each sample, and 0 in each gap.
struct StartBasis {
  Vectors basis;
  Vectors gapped, filled;  ///< Optional: rows with NaN, and where they go with 0 in place of NaN.

  TWINKERN_SHARED void operator()(Index /*z*/, Index r, Index i) const {
    const bool gap = gapped.data != nullptr && is_nan(gapped.row(r)[i]);
    basis.row(r)[i] = gap ? 0 : 1;
    if (gapped.data != nullptr) filled.row(r)[i] = gap ? 0 : gapped.row(r)[i];
  }
};

/// The times of a stretch. Scaled, they are under 2 in magnitude.
struct Times {
  const double* values;  ///< Null where they are `first`, `first + 1` and so on.
  double first, scale;

  TWINKERN_SHARED double operator[](Index i) const {
    return (values != nullptr ? values[i] : first + static_cast<double>(i)) * scale;
  }
};

/// Scales the newest polynomial of each set to unit length, and starts the next as time times it. One that
/// is rounding error alone becomes 0: the row has too few distinct times for that degree.
struct NormaliseAndRaise {
  Vectors newest;
  const double* squared_norms;
  Times times;
  bool raises;

  TWINKERN_SHARED void operator()(Index /*z*/, Index r, Index i) const {
    const double value =
        squared_norms[r] > 0x1p-100 ? newest.row(r)[i] * (1 / square_root(squared_norms[r])) : 0;
    newest.row(r)[i] = value;
    if (raises) newest.row(r, 1)[i] = times[i] * value;
  }
};

/// Adds the sums of segments as reduce/ordered_sum.hpp would, into those of the first.
struct MergeSegments {
  double* sums;  ///< [segment][count]
  Index segments, count;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index i) const {
    const products::Addition<double> addition;
    SumTree<products::Addition<double>> tree(addition);
    for (Index segment = 0; segment < segments; ++segment) tree.add(sums[segment * count + i]);
    sums[i] = tree.take_total();
  }
};

struct LargestMagnitude {
  const double* values;

  TWINKERN_SHARED Maxima<1> operator()(Index /*z*/, Index /*y*/, Index i) const {
    return {{abs_key(values[i])}};
  }
};

}  // namespace twinkern::jobs::rows
