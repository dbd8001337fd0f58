/// Sine, cosine and Hartley transforms of any length, as both devices run them.
///
/// Two real lines are the real and imaginary parts of one complex line. Each transform is a sparse matrix, a
/// complex FFT and another sparse matrix; basis.cpp makes the matrices. The FFT is Stockham's, which goes
/// back and forth between two buffers (Van Loan, Computational Frameworks for the Fast Fourier Transform,
/// 1992). in_place.hpp does the same arithmetic in one buffer.
#pragma once

#include "poisson/direct/butterfly.hpp"

namespace twinkern::jobs::poisson {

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
  int rotations;  ///< Where those of a large radix start among the twiddles; see `rotations_per_row`.
};

struct Transform {
  const FourierStep* steps = nullptr;
  const Term* terms = nullptr;
  const Twiddle* twiddles = nullptr;
  const Term* last = nullptr;  ///< The matrix that gives the outputs.
  int step_count = 0;
  int inputs = 0, outputs = 0;
  int capacity = 0;  ///< Elements that each buffer must hold.
  int chunks = 0;    ///< Of the inputs, when they are summed. Chunk c has inputs c, c + chunks and so on.
};

template <class V>
TWINKERN_SHARED Complex<V> add_times(const Complex<V>& sum, const Complex<V>& x, const Twiddle& w) {
  const V re(w.re), im(w.im);
  return {fnma(x.im, im, fma(x.re, re, sum.re)), fma(x.re, im, fma(x.im, re, sum.im))};
}

template <class Buffer>
TWINKERN_SHARED auto evaluate(const Term& term, const Buffer& x) {
  using C = std::remove_cvref_t<decltype(x[0])>;
  using V = decltype(C::re);
  if (term.p < 0) return C{V(0.0), V(0.0)};
  const C first = times(x[term.p], term.a);
  return term.q < 0 ? first : add_times(first, x[term.q], term.b);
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
      butterfly(x, [&](int q, const C& y) TWINKERN_INLINED { to[output(Radix, group, k, q)] = y; });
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
      odd_outputs<2>(radix, 2 * pair, rotations, [&](int t) TWINKERN_INLINED {
        return to[j * radix + t];
      }).write(radix, 2 * pair, [&](int q, const C& y) TWINKERN_INLINED {
        from[output(radix, j / span(), j % span(), q)] = y;
      });
    });
  }

  /// Returns whether the outputs are in `to`.
  template <class Tile>
  TWINKERN_SHARED bool run(const Tile& tile) const {
    if (!is_small_radix(step.radix)) return by_dense_matrix(tile), false;
    with_small_radix(step.radix,
                     [&](auto radix) TWINKERN_INLINED { in_registers<decltype(radix)::value>(tile); });
    return true;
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
