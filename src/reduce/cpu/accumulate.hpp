/// Sums along a row for operations that may add in any order.
#pragma once

#include "reduce/cpu/gather.hpp"
#include "reduce/cpu/lanes.hpp"

namespace twinkern::cpu {

template <class Element>
TWINKERN_SHARED void prefetch(const Element* x, int length) {
  TWINKERN_UNROLL
  for (int k = 0; k < length; k += 64 / sizeof(Element)) prefetch(x + k);
}

/// Adds the elements from `done` on, as far as they fill `Width` lanes.
template <int Width, class Op, class Sum, class Element>
TWINKERN_SHARED Sum accumulate(const Op& op, Sum sum, const Element* x, Index& done, Index length) {
  if (length - done < Width) return sum;
  Sum lanes[Width];
  each(Width, [&](int k) TWINKERN_INLINED { lanes[k] = op.add(op.zero(), x[done + k], {}, 0); });
  for (done += Width; Width > 8 && done + 4 * Width <= length; done += 4 * Width) {
    const Element* from = x + done;
    prefetch(from + prefetched_bytes / sizeof(Element), 4 * Width);
    each(Width, [&](int k) TWINKERN_INLINED {
      const auto pair = [&](int at) TWINKERN_INLINED {
        return op.add(op.add(op.zero(), from[at], {}, 0), from[at + Width], {}, 0);
      };
      lanes[k] = op.merge(lanes[k], op.merge(pair(k), pair(k + 2 * Width)));
    });
  }
  for (; done + Width <= length; done += Width)
    each(Width, [&](int k) TWINKERN_INLINED { lanes[k] = op.add(lanes[k], x[done + k], {}, 0); });
  TWINKERN_UNROLL
  for (int half = Width / 2; half > 0; half /= 2)
    each(half, [&](int k) TWINKERN_INLINED { lanes[k] = op.merge(lanes[k], lanes[k + half]); });
  return op.merge(sum, lanes[0]);
}

}  // namespace twinkern::cpu
