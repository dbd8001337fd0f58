#pragma once

#include <cstdio>

#include "exec/map.hpp"

namespace twinkern::jobs::rows {

/// A replayed graph cannot throw, so it fails as PyTorch's kernels do on an index out of range: CUDA reports
/// an error.
struct TrapOverflow {
  const int* overflowed;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index /*x*/) const {
#ifdef __CUDA_ARCH__
    if (*overflowed == 0) return;
    printf("twinkern: sum: a row of x overflows 64 bits in a CUDA graph; convert x to float64\n");
    __trap();
#endif
  }
};

}  // namespace twinkern::jobs::rows
