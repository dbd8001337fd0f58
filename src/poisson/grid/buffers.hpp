#pragma once

#include <utility>

namespace twinkern::jobs::poisson {

/// A sweep reads the current values and writes the spare ones, and the two then change places.
template <class T>
struct Buffers {
  T *current, *spare;

  void swap() { std::swap(current, spare); }
};

}  // namespace twinkern::jobs::poisson
