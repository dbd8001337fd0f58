#include "entropy/texture/levels.hpp"

#include <cmath>

#include "base/errors.hpp"
#include "entropy/bins.hpp"
#include "entropy/tails.hpp"

namespace twinkern::jobs::entropy {
namespace {

constexpr Index usual_levels = 32;
/// A thread's co-occurrence matrix then takes 34 MB.
constexpr Index most_levels = 4096;

void check_count(const char* operation, const char* argument, double levels) {
  if (!(levels <= most_levels)) {
    bad_value(operation, argument, " makes ", levels, " grey levels, over the limit of ", most_levels,
              "; use fewer bins, wider ones or a range");
  }
}

/// From `low`, as many as take in `high`. The last is cut short there.
std::vector<double> of_width(const char* operation, const char* argument, double low, double high,
                             double width) {
  check_count(operation, argument, round_down((high - low) / width) + 1);
  std::vector<double> edges{low};
  for (double next = low + width; next <= high; next = low + static_cast<double>(edges.size()) * width) {
    if (next <= edges.back())
      bad_value(operation, argument, " is too fine for values near ", low,
                "; subtract an offset from the image");
    edges.push_back(next);
  }
  edges.push_back(max(high, std::nextafter(edges.back(), infinity)));
  return edges;
}

}  // namespace

void check_levels(const char* operation, const GlcmOptions& options) {
  const Bins& bins = options.bins;
  check_bins(operation, bins);
  if (bins.rule == Bins::Rule::equal) check_count(operation, "bins", static_cast<double>(bins.count));
  if (bins.rule == Bins::Rule::listed)
    check_count(operation, "bins", static_cast<double>(bins.edges.size() - 1));
  if (!options.bin_width) return;
  if (bins.rule != Bins::Rule::automatic)
    bad_value(operation, "bins and bin_width are both given; leave one out");
  if (!(*options.bin_width > 0) || !is_finite(*options.bin_width))
    bad_value(operation, "bin_width is ", *options.bin_width, "; it must be a finite number above 0");
}

std::vector<double> grey_levels(Executor& executor, const ConstArrayView& image, const ConstArrayView& mask,
                                const GlcmOptions& options) {
  const char* operation = executor.operation();
  const Bins& bins = options.bins;
  const auto& range = bins.range;
  if (bins.rule == Bins::Rule::listed) return bins.edges;
  if (options.bin_width && range) {
    return of_width(operation, "bin_width", as_bound(range->first, image.dtype),
                    as_bound(range->second, image.dtype), *options.bin_width);
  }

  const auto& whole = bins.whole;
  const Findings found =
      whole ? findings_from(Findings{whole->least, whole->greatest, 0, 0, whole->fractional}, image.dtype)
            : survey_values(executor, image, mask, bounded_coder(bins, image.dtype));
  if (const auto width = options.bin_width) {
    const double low = min(round_down(found.least / *width) * *width, found.least);
    return of_width(operation, "bin_width", low, found.greatest, *width);
  }
  const bool is_automatic = bins.rule == Bins::Rule::automatic;
  const bool is_whole = !found.fractional;
  if (bins.rule == Bins::Rule::distinct && !is_whole)
    bad_value(operation,
              "bins is 'distinct', which needs whole numbers for grey levels; give a count or bin_width");
  if (bins.rule == Bins::Rule::distinct ||
      (is_automatic && is_whole && found.greatest - found.least < usual_levels))
    return of_width(operation, "bins", found.least, found.greatest, 1);

  const Index count = is_automatic ? usual_levels : bins.count;
  BinnedInput binned{image};
  if (range) {
    code_equal(binned.coder, image.dtype, count, *range, true);
  } else {
    code_equal(binned.coder, image.dtype, count, {found.least, found.greatest}, false);
    if (is_automatic) {
      trim_range(binned, count, found,
                 whole ? tail_ends(operation, *whole, image.dtype) : find_tail_ends(executor, image, mask));
    }
  }
  return edges_of(binned.coder);
}

}  // namespace twinkern::jobs::entropy
