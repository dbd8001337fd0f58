/// The short transforms that an FFT is made of. `V` is a double, or a SIMD register that holds one element of
/// several lines.
#pragma once

#include "cpu/instruction_sets.hpp"
#include "poisson/direct/team.hpp"

namespace twinkern::jobs::poisson {

using Twiddle = Complex<double>;

/// A greater prime radix does not fit in registers.
constexpr int greatest_small_radix = 8;

TWINKERN_SHARED bool is_small_radix(int radix) { return radix > 1 && radix <= greatest_small_radix; }

/// Calls `f` with a small radix as a std::integral_constant.
template <class F>
TWINKERN_SHARED void with_small_radix(int radix, const F& f) {
  switch (radix) {
    case 2: return f(std::integral_constant<int, 2>{});
    case 3: return f(std::integral_constant<int, 3>{});
    case 4: return f(std::integral_constant<int, 4>{});
    case 5: return f(std::integral_constant<int, 5>{});
    case 7: return f(std::integral_constant<int, 7>{});
    default: return f(std::integral_constant<int, 8>{});
  }
}

template <class V>
TWINKERN_SHARED Complex<V> times(const Complex<V>& x, const Twiddle& w) {
  const V re(w.re), im(w.im);
  return {fnma(x.im, im, x.re * re), fma(x.re, im, x.im * re)};
}

template <class V>
TWINKERN_SHARED Complex<V> plus_i_times(const Complex<V>& a, const Complex<V>& b) {
  return {a.re - b.im, a.im + b.re};
}

template <class V>
TWINKERN_SHARED Complex<V> minus_i_times(const Complex<V>& a, const Complex<V>& b) {
  return {a.re + b.im, a.im - b.re};
}

/// From a table that no kernel writes, and that is aligned to its elements' size. The GPU keeps such values
/// in its first cache longer than the data that streams through.
template <class T>
TWINKERN_SHARED T from_table(const T* from) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 16) {
    T value;
    asm("ld.global.nc.L1::evict_last.v2.f64 {%0, %1}, [%2];" : "=d"(value.re), "=d"(value.im) : "l"(from));
    return value;
  } else if constexpr (sizeof(T) == 8) {
    std::uint64_t bits;
    asm("ld.global.nc.L1::evict_last.b64 %0, [%1];" : "=l"(bits) : "l"(from));
    return bit_cast<T>(bits);
  } else {
    T value;
    asm("ld.global.nc.L1::evict_last.b16 %0, [%1];" : "=h"(value) : "l"(from));
    return value;
  }
#else
  return *from;
#endif
}

/// The twiddles of a small radix are products of the first, since a GPU multiplies faster than it loads.
template <int Radix>
TWINKERN_SHARED void raise_to_powers(const Twiddle& first, Twiddle (&powers)[Radix]) {
  powers[1] = first;
  TWINKERN_UNROLL
  for (int r = 2; r < Radix; ++r) powers[r] = times(powers[r - r / 2], powers[r / 2]);
}

template <class V>
TWINKERN_SHARED void butterfly_of_4(Complex<V>& a, Complex<V>& b, Complex<V>& c, Complex<V>& d) {
  const Complex<V> even_sum = a + c, even_difference = a - c, odd_sum = b + d, odd_difference = b - d;
  a = even_sum + odd_sum;
  b = minus_i_times(even_difference, odd_difference);
  c = even_sum - odd_sum;
  d = plus_i_times(even_difference, odd_difference);
}

/// The cosine and sine of 2 pi k / Radix, for k from 1 to Radix - 1.
template <int Radix>
TWINKERN_SHARED Twiddle small_rotation(int k) {
  const int low = min(k, Radix - k);
  Twiddle rotation{-0.5, 0.8660254037844386};
  if constexpr (Radix == 5)
    rotation = low == 1 ? Twiddle{0.30901699437494745, 0.9510565162951535}
                        : Twiddle{-0.8090169943749475, 0.5877852522924731};
  if constexpr (Radix == 7)
    rotation = low == 1   ? Twiddle{0.6234898018587335, 0.7818314824680298}
               : low == 2 ? Twiddle{-0.2225209339563144, 0.9749279121818236}
                          : Twiddle{-0.9009688679024191, 0.4338837391175581};
  return {rotation.re, low == k ? rotation.im : -rotation.im};
}

/// A large radix has a table of the cosine and sine of 2 pi q t / radix, with a row for each t from 1 to
/// radix / 2 and a column for each output q. It is padded to whole tiles of a tensor core, with rows of -0.
TWINKERN_SHARED int rotations_per_row(int radix) { return radix / 32 * 16 + 16; }
TWINKERN_SHARED int rows_of_rotations(int radix) { return max(radix / 2 + 3, 4) / 4 * 4; }

/// `Count` successive outputs of a transform of odd length, and their mirror images.
template <int Count, class V>
struct OddOutputs {
  OddOutputs() = default;
  TWINKERN_SHARED explicit OddOutputs(const Complex<V>& first_input) {
    TWINKERN_UNROLL
    for (int i = 0; i < Count; ++i) even[i] = first_input, odd[i] = {V(0.0), V(0.0)};
  }

  /// Takes the sum and the difference of inputs t and radix - t, for each t in turn from 1.
  template <class Rotation>
  TWINKERN_SHARED void add(const Complex<V>& sum, const Complex<V>& difference, const Rotation& rotation_of) {
    TWINKERN_UNROLL
    for (int i = 0; i < Count; ++i) {
      const Twiddle rotation = rotation_of(i);
      even[i] = fma(sum, V(rotation.re), even[i]);
      odd[i] = fma(difference, V(rotation.im), odd[i]);
    }
  }

  template <class Write>
  TWINKERN_SHARED void write(int radix, int q, const Write& to) const {
    TWINKERN_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (q + i <= radix / 2) to(q + i, minus_i_times(even[i], odd[i]));
      if (q + i <= radix / 2 && q + i > 0) to(radix - q - i, plus_i_times(even[i], odd[i]));
    }
  }

  Complex<V> even[Count], odd[Count];
};

/// The outputs from `q` on of a large radix. `folded(0)` is the first input, `folded(t)` the sum of inputs t
/// and radix - t, and `folded(radix - t)` their difference.
template <int Count, class Folded>
TWINKERN_SHARED auto odd_outputs(int radix, int q, const Twiddle* rotations, const Folded& folded) {
  OddOutputs<Count, decltype(folded(0).re)> outputs(folded(0));
  TWINKERN_ROLLED
  for (int t = 1; t <= radix / 2; ++t, rotations += rotations_per_row(radix))
    outputs.add(folded(t), folded(radix - t),
                [&](int i) TWINKERN_INLINED { return from_table(rotations + q + i); });
  return outputs;
}

/// Calls `write(q, output)` for each output of the transform of `x`, which it overwrites.
template <int Radix, class V, class Write>
TWINKERN_SHARED void butterfly(Complex<V> (&x)[Radix], const Write& write) {
  if constexpr (Radix == 2) {
    write(0, x[0] + x[1]);
    write(1, x[0] - x[1]);
  } else if constexpr (Radix == 4) {
    butterfly_of_4(x[0], x[1], x[2], x[3]);
    TWINKERN_UNROLL
    for (int q = 0; q < 4; ++q) write(q, x[q]);
  } else if constexpr (Radix == 8) {
    butterfly_of_4(x[0], x[2], x[4], x[6]);
    butterfly_of_4(x[1], x[3], x[5], x[7]);
    const V root(0.7071067811865476), negated(-0.7071067811865476);
    const Complex<V> first = minus_i_times(x[3], x[3]), third = plus_i_times(x[7], x[7]);
    write(0, x[0] + x[1]);
    write(1, fma(first, root, x[2]));
    write(2, minus_i_times(x[4], x[5]));
    write(3, fma(third, negated, x[6]));
    write(4, x[0] - x[1]);
    write(5, fma(first, negated, x[2]));
    write(6, plus_i_times(x[4], x[5]));
    write(7, fma(third, root, x[6]));
  } else {
    Complex<V> total = x[0];
    TWINKERN_UNROLL
    for (int t = 1; t <= Radix / 2; ++t) {
      const Complex<V> difference = x[t] - x[Radix - t];
      x[t] = x[t] + x[Radix - t];
      x[Radix - t] = difference;
      total = total + x[t];
    }
    write(0, total);
    TWINKERN_UNROLL
    for (int q = 1; q <= Radix / 2; ++q) {
      OddOutputs<1, V> outputs(x[0]);
      TWINKERN_UNROLL
      for (int t = 1; t <= Radix / 2; ++t)
        outputs.add(x[t], x[Radix - t],
                    [&](int) TWINKERN_INLINED { return small_rotation<Radix>(q * t % Radix); });
      outputs.write(Radix, q, write);
    }
  }
}

}  // namespace twinkern::jobs::poisson
