#pragma once

#include <bit>

#include "base/numbers.hpp"

namespace twinkern {

/// Divides numbers from 0 to 2^30 by a multiplication.
struct SmallDivisor {
  SmallDivisor() = default;
  SmallDivisor(Index by)
      : value(static_cast<int>(by)),
        shift(30 + static_cast<int>(std::bit_width(static_cast<unsigned>(by - 1)))),
        multiplier(static_cast<unsigned>(ceil_div(Index{1} << shift, by))) {}

  TWINKERN_SHARED int quotient(int of) const {
    return static_cast<int>(std::uint64_t{static_cast<unsigned>(of)} * multiplier >> shift);
  }
  TWINKERN_SHARED int remainder(int of) const { return of - quotient(of) * value; }

  int value = 1, shift = 0;
  unsigned multiplier = 1;
};

}  // namespace twinkern
