#pragma once

#include "entropy/coding.hpp"
#include "twinkern/entropy.hpp"

namespace twinkern::jobs::entropy {

void check_bins(const char* operation, const Bins& bins);

/// Calls `f(box, input, mask)` for boxes that cover the input.
template <class F>
void for_each_source(const ConstArrayView& input, const ConstArrayView& mask, const F& f) {
  const Shape& mask_strides = mask.data != nullptr ? mask.strides : input.strides;
  for_each_box(input.shape, {&input.strides, &mask_strides}, [&](const Box& box, const BoxLayouts& layouts) {
    f(box, source_of(input, layouts[0]), source_of(mask, layouts[1]));
  });
}

/// With the bounds of the range that was asked for.
Coder bounded_coder(const Bins& asked, DType dtype);

/// Whether the bins depend on the values, so that the pieces of an input need its summary.
bool depends_on_values(const Bins& asked, DType dtype, Index few);

/// On the CPU, wherever the arrays are. It lists up to `most_distinct` values and a few more.
ValueSummary summarise(const char* operation, const ConstArrayView& input, const ConstArrayView& mask,
                       const Bins& asked, Index most_distinct, Context context);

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
                        const Bins& given, Index few, Index face);

/// The whole number nearest the cube root of a window's points, and at least 2.
Index few_bins(Index points);
/// That of the largest window.
constexpr Index most_few_bins = 406;

}  // namespace twinkern::jobs::entropy
