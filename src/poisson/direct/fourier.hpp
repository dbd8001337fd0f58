/// Sine, cosine and Hartley transforms of any length, as both devices run them.
///
/// Two real lines are the real and imaginary parts of one complex line. Each transform is a sparse matrix, a
/// complex FFT and another sparse matrix; basis.cpp makes the matrices. The FFT is Stockham's, which goes
/// back and forth between two buffers (Van Loan, Computational Frameworks for the Fast Fourier Transform,
/// 1992).
///
/// `V` is a double, or a SIMD register that holds one element of several lines.
#pragma once

#include "cpu/instruction_sets.hpp"

namespace twinkern::jobs::poisson {

using Twiddle = Complex<double>;

/// One row of a sparse matrix: a x[p] + b x[q]. An index of -1 leaves its product out.
struct Term {
  Twiddle a{}, b{};
  int p = -1, q = -1;
};

/// One pass of an FFT, which joins `radix` transforms of length `span`.
struct FourierStep {
  int radix, span;
  int butterflies;
  /// With a span of 1, where the matrix that the input is read through starts among the terms. Otherwise
  /// where the twiddles start.
  int input;
  int rotations;  ///< Where those of an odd radix start among the twiddles; see `odd_outputs`.
};

struct Transform {
  const FourierStep* steps = nullptr;
  const Term* terms = nullptr;
  const Twiddle* twiddles = nullptr;
  const Term* last = nullptr;  ///< The matrix that gives the outputs.
  int step_count = 0;
  int inputs = 0, outputs = 0;
  int capacity = 0;  ///< Elements that each buffer must hold.
};

/// A greater prime radix does not fit in registers.
constexpr int greatest_small_radix = 8;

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

template <class Buffer>
TWINKERN_SHARED auto evaluate(const Term& term, const Buffer& x) {
  using C = std::remove_cvref_t<decltype(x[0])>;
  using V = decltype(C::re);
  if (term.p < 0) return C{V(0.0), V(0.0)};
  const C first = times(x[term.p], term.a);
  if (term.q < 0) return first;
  const C second = x[term.q];
  const V re(term.b.re), im(term.b.im);
  return C{fnma(second.im, im, fma(second.re, re, first.re)),
           fma(second.re, im, fma(second.im, re, first.im))};
}

template <class V>
TWINKERN_SHARED void butterfly_of_4(Complex<V>& a, Complex<V>& b, Complex<V>& c, Complex<V>& d) {
  const Complex<V> even_sum = a + c, even_difference = a - c, odd_sum = b + d, odd_difference = b - d;
  a = even_sum + odd_sum;
  b = minus_i_times(even_difference, odd_difference);
  c = even_sum - odd_sum;
  d = plus_i_times(even_difference, odd_difference);
}

/// Outputs `q` to `q + Count - 1` of a transform of odd length, and their mirror images. `folded(0)` is the
/// first input, `folded(t)` the sum of inputs t and radix - t, and `folded(radix - t)` their difference.
/// `rotations` has a row for each output up to radix / 2 + 1, with the cosine and sine for each t from 1.
template <int Count, class Folded, class Write>
TWINKERN_SHARED void odd_outputs(int radix, int q, const Twiddle* rotations, const Folded& folded,
                                 const Write& write) {
  using C = decltype(folded(0));
  using V = decltype(C::re);
  const int half = radix / 2;
  C even[Count], odd[Count];
  TWINKERN_UNROLL
  for (int i = 0; i < Count; ++i) even[i] = folded(0), odd[i] = {V(0.0), V(0.0)};
  const auto add = [&](int t) TWINKERN_INLINED {
    const C sum = folded(t), difference = folded(radix - t);
    TWINKERN_UNROLL
    for (int i = 0; i < Count; ++i) {
      const Twiddle& rotation = rotations[(q + i) * half + t - 1];
      even[i] = fma(sum, V(rotation.re), even[i]);
      odd[i] = fma(difference, V(rotation.im), odd[i]);
    }
  };
  if constexpr (Count == 1) {
    TWINKERN_UNROLL
    for (int t = 1; t <= half; ++t) add(t);
  } else {
    for (int t = 1; t <= half; ++t) add(t);
  }
  TWINKERN_UNROLL
  for (int i = 0; i < Count; ++i) {
    if (q + i <= half) write(q + i, minus_i_times(even[i], odd[i]));
    if (q + i <= half && q + i > 0) write(radix - q - i, plus_i_times(even[i], odd[i]));
  }
}

/// Calls `write(q, output)` for each output of the transform of `x`, which it overwrites.
template <int Radix, class V, class Write>
TWINKERN_SHARED void butterfly(Complex<V> (&x)[Radix], const Twiddle* rotations, const Write& write) {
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
    for (int q = 1; q <= Radix / 2; ++q)
      odd_outputs<1>(
          Radix, q, rotations, [&](int t) TWINKERN_INLINED { return x[t]; }, write);
  }
}

/// A step as its butterflies see it. Butterfly `k` of `group` joins element k of `radix` shorter transforms.
template <bool First, class Buffer>
struct Butterflies {
  FourierStep step;
  const Term* terms;
  const Twiddle *twiddles, *rotations;
  Buffer from, to;

  TWINKERN_SHARED int span() const { return First ? 1 : step.span; }

  template <class Tile, class F>
  TWINKERN_SHARED void each(const Tile& tile, const F& f) const {
    tile.each(step.butterflies / span(), span(), f);
  }

  TWINKERN_SHARED auto input(int radix, int group, int k, int r) const {
    const int at = group * span() + k + r * step.butterflies;
    if constexpr (First) {
      return evaluate(terms[step.input + at], from);
    } else {
      return r == 0 ? from[at] : times(from[at], twiddles[step.input + k * (radix - 1) + r - 1]);
    }
  }

  TWINKERN_SHARED int output(int radix, int group, int k, int q) const {
    return (group * radix + q) * span() + k;
  }

  template <int Radix, class Tile>
  TWINKERN_SHARED void in_registers(const Tile& tile) const {
    using C = Complex<typename Tile::Value>;
    each(tile, [&](int group, int k) TWINKERN_INLINED {
      C x[Radix];
      TWINKERN_UNROLL
      for (int r = 0; r < Radix; ++r) x[r] = input(Radix, group, k, r);
      butterfly(x, rotations,
                [&](int q, const C& y) TWINKERN_INLINED { to[output(Radix, group, k, q)] = y; });
    });
  }

  /// For any odd radix. The outputs end up where the inputs were.
  template <class Tile>
  TWINKERN_SHARED void by_dense_matrix(const Tile& tile) const {
    using C = Complex<typename Tile::Value>;
    const int radix = step.radix;
    tile.each(step.butterflies, radix / 2 + 1, [&](int j, int t) TWINKERN_INLINED {
      const C low = input(radix, j / span(), j % span(), t);
      if (t == 0) return static_cast<void>(to[j * radix] = low);
      const C high = input(radix, j / span(), j % span(), radix - t);
      to[j * radix + t] = low + high;
      to[j * radix + radix - t] = low - high;
    });
    tile.each(step.butterflies, radix / 4 + 1, [&](int j, int pair) TWINKERN_INLINED {
      odd_outputs<2>(
          radix, 2 * pair, rotations, [&](int t) TWINKERN_INLINED { return to[j * radix + t]; },
          [&](int q, const C& y) TWINKERN_INLINED { from[output(radix, j / span(), j % span(), q)] = y; });
    });
  }

  /// Returns whether the outputs are in `to`.
  template <class Tile>
  TWINKERN_SHARED bool run(const Tile& tile) const {
    switch (step.radix) {
      case 2: return in_registers<2>(tile), true;
      case 3: return in_registers<3>(tile), true;
      case 4: return in_registers<4>(tile), true;
      case 5: return in_registers<5>(tile), true;
      case 7: return in_registers<7>(tile), true;
      case 8: return in_registers<8>(tile), true;
      default: return by_dense_matrix(tile), false;
    }
  }
};

/// The two buffers of a transform. The data is in `here`.
template <class Buffer>
struct Exchange {
  Buffer here, spare;

  TWINKERN_SHARED void swap() {
    const Buffer was = here;
    here = spare;
    spare = was;
  }
};

/// Does all but the last matrix, which the caller applies as it reads the outputs.
template <class Tile, class Buffer>
TWINKERN_SHARED void run_steps(const Tile& tile, const Transform& transform, Exchange<Buffer>& buffers) {
  for (int i = 0; i < transform.step_count; ++i) {
    const FourierStep step = transform.steps[i];
    const Term* terms = transform.terms;
    const Twiddle *twiddles = transform.twiddles, *rotations = twiddles + step.rotations;
    const auto [from, to] = buffers;
    if (step.span == 1 ? Butterflies<true, Buffer>{step, terms, twiddles, rotations, from, to}.run(tile)
                       : Butterflies<false, Buffer>{step, terms, twiddles, rotations, from, to}.run(tile))
      buffers.swap();
  }
}

}  // namespace twinkern::jobs::poisson
