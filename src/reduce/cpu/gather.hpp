#pragma once

#include "base/numbers.hpp"

namespace twinkern::cpu {

/// Copies `lines` lines of `count` elements of `bytes` each, so that they follow each other without gaps.
void gather(const void* from, int bytes, Index lines, Index line_stride, Index count, Index stride, void* to);

}  // namespace twinkern::cpu
