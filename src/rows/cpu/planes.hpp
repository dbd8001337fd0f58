/// Converts between samples and working copies in float64, and transposes them in registers if need be.
#pragma once

#include "base/numbers.hpp"

namespace twinkern::jobs::rows {

/// `lines` lines of `count` samples. In the working copy each line is contiguous.
struct Plane {
  Index lines, count;
  Index line_stride, step;  ///< Of the samples.
  Index pitch;              ///< From one line of the copy to the next.
};

/// 64-bit integers keep their bits.
void widen(InstructionSet set, const Plane& plane, const void* from, DType dtype, double* to);
/// To float32 or float64.
void narrow(InstructionSet set, const Plane& plane, const double* from, void* to, bool is_double);

}  // namespace twinkern::jobs::rows
