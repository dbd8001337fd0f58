/// A transform whose FFTs work in place, so that a GPU block needs one buffer for each complex line. The
/// arithmetic is that of fourier.hpp, and so are the bits.
///
/// A buffer is an array with an axis for each radix, the first step's fastest, and a step transforms along
/// its own axis. So the inputs go in with their digits reversed and the outputs come out in order.
/// Bluestein's second FFT takes the axes backwards. The slowest axis has an odd stride, for the sake of the
/// memory banks.
#pragma once

#include "poisson/direct/butterfly.hpp"
#include "poisson/direct/divisor.hpp"

namespace twinkern::jobs::poisson {

struct InPlaceStep {
  enum class Factors {
    none,
    powers,  ///< The table has each butterfly's first twiddle.
    table    ///< It has a row for each input. A large radix leaves its first input as it is.
  };
  struct Place {
    int first, factor;
  };

  int radix, stride;
  Divisor butterflies;
  Factors factors;
  int first_factor, factors_per_row, rotations;
  /// A butterfly's number has three digits. These are the bases of the lower two, and each digit's stride in
  /// the buffer and among the factors.
  Divisor bases[2];
  int strides[3], factor_strides[3];

  TWINKERN_SHARED Place place_of(int butterfly) const {
    const int upper = bases[0].into(butterfly), high = bases[1].into(upper);
    const int low = butterfly - upper * bases[0].value, middle = upper - high * bases[1].value;
    return {low * strides[0] + middle * strides[1] + high * strides[2],
            first_factor + low * factor_strides[0] + middle * factor_strides[1] + high * factor_strides[2]};
  }
};

/// A Term in 8 bytes. Each factor is twice its place among the matrix's numbers, and one more for the
/// conjugate.
struct alignas(8) PackedTerm {
  static constexpr std::uint16_t absent = 0xffff;

  std::uint16_t p, q, a, b;
};

/// All but `rows` are where it starts in the tables.
struct PackedMatrix {
  int rows;  ///< Those that follow are 0.
  int terms, numbers;
};

struct InPlaceTransform {
  static constexpr int most_steps = 12;

  const Twiddle* numbers = nullptr;
  const PackedTerm* terms = nullptr;
  /// In the buffer: that of each row of `before`, which are in the order of their columns.
  const std::uint16_t* places = nullptr;
  int length = 0, size = 0;  ///< Of the FFT, and of a buffer.
  int step_count = 0;        ///< 0 if the transform has no such form.
  /// With the identity before it, a small first radix takes its inputs straight from the array.
  bool reads_directly = false;
  /// The last matrix is Hartley's, which has the same two numbers in each row and needs no table.
  bool is_hartley = false;
  Twiddle hartley[2]{};
  PackedMatrix before{}, after{};
  Divisor padded_span;  ///< After so many outputs of the first FFT, a place is left out.
  InPlaceStep steps[most_steps]{};

  /// Of an output of the first FFT.
  TWINKERN_SHARED int place_of(int k) const { return k + padded_span.into(k); }
};

/// The threads that reach shared memory together, when each moves a Slot.
constexpr int slots_per_access = 8;

/// An element of a buffer, which moves in one access.
struct alignas(16) Slot : Complex<double> {
  TWINKERN_SHARED Slot& operator=(const Complex<double>& value) {
    static_cast<Complex<double>&>(*this) = value;
    return *this;
  }
};

}  // namespace twinkern::jobs::poisson
