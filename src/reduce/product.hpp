/// A matrix-vector product as an operation in the sense of reduce/ordered_sum.hpp: x is the weights.
#pragma once

#include "reduce/ordered_sum.hpp"

namespace twinkern::products {

/// For a SumTree of plain numbers.
template <class T>
struct Addition {
  using Sum = T;

  static TWINKERN_SHARED Sum zero() { return {}; }
  static TWINKERN_SHARED Sum merge(Sum a, Sum b) { return a + b; }
};

template <class T>
struct Product {
  using Element = T;
  using Sum = Unpacked<T>;
  using Row = char;
#ifdef __x86_64__
  static constexpr bool rare =
      true;  ///< For the CPU's general loops, since reduce/cpu/products.cpp takes most rows.
#endif

  const T* data;
  RowStrides strides;
  const T* x;  ///< Contiguous; on the GPU each vector of a batch is aligned to four elements.
  Index x_outer;
  const T* y;  ///< Null if beta is 0.
  RowStrides y_strides;
  T* results;
  RowStrides result_strides;
  Sum alpha, beta;
  bool conjugate;

  static TWINKERN_SHARED Row row(Index /*outer*/, Index /*inner*/) { return {}; }
  static TWINKERN_SHARED Sum zero() { return {}; }
  static TWINKERN_SHARED Sum merge(Sum a, Sum b) { return a + b; }
  TWINKERN_SHARED const T* weights(Index outer, Index i) const { return x + outer * x_outer + i; }

  /// An element of the matrix as it is multiplied.
  TWINKERN_SHARED Sum entry(T a) const {
    if constexpr (is_complex<T>) a.im = conjugate ? -a.im : a.im;
    return unpack(a);
  }
  TWINKERN_SHARED Sum add(Sum sum, T a, Row /*row*/, T weight) const {
    return fma(entry(a), unpack(weight), sum);
  }

  /// A factor of 1 is skipped, since in complex arithmetic it would turn an infinity into NaN.
  static TWINKERN_SHARED Sum scaled(Sum factor, Sum value) {
    return factor == convert<Sum>(1) ? value : fma(factor, value, Sum{});
  }

  TWINKERN_SHARED void finish(Index outer, Index inner, Row /*row*/, Sum total) const {
    Sum value = scaled(alpha, total + Sum{});
    if (y != nullptr) {
      const Sum previous = scaled(beta, unpack(y[y_strides.offset(outer, inner)]));
      value = alpha == Sum{} ? previous : value + previous;
    }
    results[result_strides.offset(outer, inner)] = convert<T>(value);
  }
};

}  // namespace twinkern::products
