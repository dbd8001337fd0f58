#pragma once

#include "base/numbers.hpp"

namespace twinkern::cpu {

/// The prefetch distance for contiguous data.
constexpr int prefetched_bytes = 16384;

/// Into the L2 cache, which allows three times as many outstanding misses as the L1 cache (Xeon).
TWINKERN_SHARED void prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }

/// Copies `lines` lines of `count` elements of `bytes` each, so that they follow each other without gaps.
void gather(InstructionSet set, const void* from, int bytes, Index lines, Index line_stride, Index count,
            Index stride, void* to);

/// The same for narrow elements, which it converts as reduce/format.hpp says. `spare` has room for them as
/// they are stored.
void gather_widened(InstructionSet set, const void* from, DType dtype, Index lines, Index line_stride,
                    Index count, Index stride, void* to, void* spare);

}  // namespace twinkern::cpu
