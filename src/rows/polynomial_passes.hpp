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

/// Real samples of any type. An origin is held as the bits of a float64, or of a 64-bit integer.
struct AnySamples {
  const void* data;
  DType dtype;

  TWINKERN_SHARED bool are_long() const { return dtype == DType::int64 || dtype == DType::uint64; }
  TWINKERN_SHARED Samples<std::uint64_t> longs() const { return {nullptr, {}, 0, dtype == DType::int64}; }
  TWINKERN_SHARED double value(Index at) const {
    return dtype == DType::float32 ? element<float>(data, at) : read_as<double>(data, dtype, at);
  }

  /// 0 in place of a sample that is not finite.
  TWINKERN_SHARED std::uint64_t origin(Index at) const {
    if (are_long()) return longs().held(element<std::uint64_t>(data, at));
    const double sample = value(at);
    return is_finite(sample) ? bit_cast<std::uint64_t>(sample) : 0;
  }
  TWINKERN_SHARED double deviation(Index at, std::uint64_t origin) const {
    return are_long() ? longs().deviation(element<std::uint64_t>(data, at), origin)
                      : value(at) - bit_cast<double>(origin);
  }
};

/// Samples less their row's origin.
struct LoadDeviations {
  AnySamples samples, origins;
  Box strides, origin_strides;
  double* deviations;
  Box deviation_strides;

  TWINKERN_SHARED void operator()(Index z, Index y, Index x) const {
    deviations[deviation_strides.offset(z, y, x)] =
        samples.deviation(strides.offset(z, y, x), origins.origin(origin_strides.offset(z, y, x)));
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

  static TWINKERN_SHARED double spacing_of(double n) { return power_of_two(-exponent_of(n)); }
  static TWINKERN_SHARED double b_of(int j, double n) {
    return j * j * ((n - j) * spacing_of(n)) * ((n + j) * spacing_of(n)) / (4 * (4 * j * j - 1));
  }

  /// A polynomial from the two before it, and the b of the last.
  static TWINKERN_SHARED double next(double last_b, double time, double value, double previous) {
    return fnma(last_b, previous, time * value);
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
      const double raised = next(b[j - 1], time, value, previous);
      previous = value;
      basis.row(0, j)[i] = value = raised;
    }
  }
};

/// Combinations of Chebyshev's polynomials, of times that are mapped onto -1 to 1.
struct ChebyshevMixture {
  static constexpr bool independent = true;

  Vectors basis;
  int terms;
  const double* times;
  double middle, scale;
  double shares[highest_order + 1][highest_order + 1];  ///< [j][k] is that of Chebyshev's k in polynomial j.

  template <int Terms = 0>
  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index i) const {
    const double time = (times[i] - middle) * scale;
    // Not an array, which would stop the CPU from vectorising.
    TWINKERN_UNROLL
    for (int j = 0; j <= highest_order; ++j) {
      if (j >= (Terms > 0 ? Terms : terms)) break;
      double sum = shares[j][0];
      double previous = 1;
      double value = time;
      TWINKERN_UNROLL
      for (int k = 1; k <= highest_order; ++k) {
        if (k > j) break;
        sum = fma(shares[j][k], value, sum);
        const double raised = fma(2 * time, value, -previous);
        previous = value;
        value = raised;
      }
      basis.row(0, j)[i] = sum;
    }
  }
};

/// Divides the products of rows with the polynomials by the squared norms, which gives the coefficients.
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
  double least = 0, greatest = 0;  ///< Of the values.

  TWINKERN_SHARED double operator[](Index i) const {
    return (values != nullptr ? values[i] : first + static_cast<double>(i)) * scale;
  }
};

/// What scales a polynomial to unit length. One that is rounding error alone becomes 0: the row has too few
/// distinct times for that degree.
struct Normaliser {
  static TWINKERN_SHARED Normaliser of(double squared_norm) {
    return {squared_norm > 0x1p-100 ? 1 / square_root(squared_norm) : 0};
  }
  TWINKERN_SHARED double operator()(double value) const { return factor > 0 ? value * factor : 0; }

  double factor;
};

/// Normalises the newest polynomial of each set, and starts the next as time times it.
struct NormaliseAndRaise {
  Vectors newest;
  const double* squared_norms;
  Times times;
  bool raises;

  TWINKERN_SHARED void operator()(Index /*z*/, Index r, Index i) const {
    const double value = Normaliser::of(squared_norms[r])(newest.row(r)[i]);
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

/// The greatest magnitudes among the negative values and among the others. NaN propagates.
struct Reach {
  const double* values;

  TWINKERN_SHARED Maxima<2> operator()(Index /*z*/, Index /*y*/, Index i) const {
    return {{values[i] < 0 ? abs_key(values[i]) : 0, values[i] < 0 ? 0 : abs_key(values[i])}};
  }
};

}  // namespace twinkern::jobs::rows
