#pragma once

#include <bit>

#include "base/numbers.hpp"

namespace twinkern::jobs::poisson {

/// Divides numbers from 0 to 2^30 by a multiplication.
struct Divisor {
  Divisor() = default;
  explicit Divisor(int by)
      : value(by), shift(30 + static_cast<int>(std::bit_width(static_cast<unsigned>(by - 1)))) {
    multiplier = static_cast<unsigned>(ceil_div(Index{1} << shift, by));
  }

  TWINKERN_SHARED int into(int number) const {
    return static_cast<int>(std::uint64_t{static_cast<unsigned>(number)} * multiplier >> shift);
  }

  int value = 1, shift = 0;
  unsigned multiplier = 1;
};

}  // namespace twinkern::jobs::poisson
