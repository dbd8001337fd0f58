#pragma once

#include "entropy/overview.hpp"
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

/// A coder with only its bounds set, to the range that was asked for.
Coder bounded_coder(const Bins& asked, DType dtype);

/// Finds the extremes and kinds of the values within the bounds. The arrays are on the executor's device.
Findings survey_values(Executor& executor, const ConstArrayView& input, const ConstArrayView& mask,
                       const Coder& bounds);

/// The same, into maxima on the device.
void survey(Executor& executor, const ConstArrayView& input, const ConstArrayView& mask, const Coder& bounds,
            Maxima<4>* maxima);

/// Whether the bins depend on the values, so that the pieces of an input need its summary.
bool depends_on_values(const Bins& asked, DType dtype, Index few);

/// Whether automatic bins are equal ones, given at least the first round of the whole array's summary.
bool are_equal(const ValueSummary& whole, Index few);

/// One round, on the CPU wherever the arrays are. It lists up to `most_distinct` values and a few more.
ValueSummary summarise(const char* operation, const ConstArrayView& input, const ConstArrayView& mask,
                       const Bins& asked, Index most_distinct, Context context);
/// Gives `bins` the summary that the input's pieces need, unless they have one or need none.
void summarise_whole(const char* operation, const ConstArrayView& input, const ConstArrayView& mask,
                     Bins& bins, Index few, const Context& context);

/// An input on the executor's device, with its bins settled.
struct BinnedInput {
  ConstArrayView view;
  Coder coder;
  Bins used;
  NumberingStore store;
  Scratch<double> edges;
  /// Whether every value that the mask admits is known to have a bin.
  bool counts_all = false;
};

/// Moves the range in to the tails' ends, so that outliers cannot squeeze all else into one bin. The tails
/// fall in the end bins. Nothing changes where nearly all values are one, or float64 would round the ends.
void trim_range(BinnedInput& binned, Index count, const Findings& all, const Findings& ends);
/// The edges of up to 65,536 equal bins. Empty for any other coder.
std::vector<double> edges_of(const Coder& coder);

/// Whether distinct values may be renumbered, or each value must be recoverable from its code.
enum class Codes { any, ordered };

/// `mask` has no data if there is none. `few` is the number of automatic bins for the measures that need few,
/// and 0 for the others. `face` is the number of the window's runs, which says how much a look at the data is
/// worth. `seen` is from `look_over`.
BinnedInput settle_bins(Executor& executor, const ConstArrayView& input, const ConstArrayView& mask,
                        const Bins& given, Index few, Index face, const std::optional<Overview>& seen = {},
                        Codes codes = Codes::any);

/// The whole number nearest the cube root of ten times a window's points. On brain MRI at 7^3, with half as
/// many bins 1.3% of the windows score 0, and a shift of two voxels lowers the score in only 75%.
Index few_bins(Index points);
/// The whole number nearest 2 N^(1/4), for N points. B bins bias mutual information up by about B^2 / 2N,
/// and down by a multiple of 1 / B^2, so both then shrink alike. Given as the `count` of automatic Bins, it
/// replaces `few` as the number of equal bins.
Index bins_for_whole_arrays(Index points);
/// `few_bins` of the largest window.
constexpr Index most_few_bins = 876;

}  // namespace twinkern::jobs::entropy
