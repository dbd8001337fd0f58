#pragma once

#include "base/numbers.hpp"

namespace twinkern::cpu {

/// Copies `lines` lines of `count` elements of `bytes` each, so that they follow each other without gaps.
void gather(InstructionSet set, const void* from, int bytes, Index lines, Index line_stride, Index count,
            Index stride, void* to);

/// The same for narrow elements, which it converts as reduce/format.hpp says. `spare` has room for them as
/// they are stored.
void gather_widened(InstructionSet set, const void* from, DType dtype, Index lines, Index line_stride,
                    Index count, Index stride, void* to, void* spare);

}  // namespace twinkern::cpu
