#pragma once

#include "entropy/coding.hpp"
#include "twinkern/entropy.hpp"

namespace twinkern::jobs::entropy {

void check_bins(const char* operation, const Bins& bins);

/// An input on the executor's device, with its bins settled.
struct BinnedInput {
  ConstArrayView view;
  Coder coder;
  Bins used;
  NumberingStore store;
};

/// `mask` has no data if there is none. `few` is the number of automatic bins for the measures that need few,
/// and 0 for the others. `face` is the number of the window's runs, which says how much a look at the data is
/// worth.
BinnedInput settle_bins(Executor& executor, const ConstArrayView& input, const ConstArrayView& mask,
                        const Bins& asked, Index few, Index face);

/// The whole number nearest the cube root of a window's points, and at least 2.
Index few_bins(Index points);

}  // namespace twinkern::jobs::entropy
