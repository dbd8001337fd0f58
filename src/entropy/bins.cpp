#include "entropy/bins.hpp"

#include "base/errors.hpp"
#include "base/views.hpp"

namespace twinkern::jobs::entropy {
namespace {

constexpr Index most_bins = Index{1} << 31;
constexpr Index bins_for_fractions = 256;

/// Codes that are spread wider than this are renumbered if few of them occur, so that one outlier does not
/// cost an image the kernels for few bins.
constexpr std::uint64_t compact_codes = 512;
constexpr Index most_renumbered = 8192;

struct Findings {
  std::uint64_t least_key = 0, greatest_key = 0;
  double least = 0, greatest = 0;
  bool fractional = false, infinite = false;
};

Findings findings_from(Findings found, DType dtype) {
  if (found.least_key > found.greatest_key) return {0, 0, 0, 0, false, found.infinite};
  const auto value = [&](std::uint64_t key) {
    if (!is_integer(dtype)) return from_ordered_key(key);
    if (!is_signed_integer(dtype)) return static_cast<double>(key);
    return static_cast<double>(static_cast<std::int64_t>(key ^ std::uint64_t{1} << 63));
  };
  found.least = value(found.least_key);
  found.greatest = value(found.greatest_key);
  return found;
}

Findings survey(Executor& executor, const ConstArrayView& input, const ConstArrayView& mask,
                const Coder& coder) {
  const auto maxima = executor.scratch<Maxima<4>>(1);
  executor.fill_bytes(maxima.get(), 1, 0);
  for_each_source(input, mask, [&](const Box& box, const Source& values, const Source& admitted) {
    const Survey pass{values, admitted, coder.bounded, coder.low, coder.high};
    find_maxima(executor, box, pass, maxima.get());
  });
  const auto [keys] = executor.download(maxima.get());
  return findings_from({~keys[Survey::not_least], keys[Survey::greatest], 0, 0, keys[Survey::fractional] != 0,
                        keys[Survey::infinite] != 0},
                       input.dtype);
}

bool is_single(DType dtype) { return !is_integer(dtype) && dtype != DType::float64; }

/// NumPy compares float32 data with a bound that it has rounded to float32.
double as_bound(double bound, DType dtype) {
  const auto rounded = static_cast<float>(bound);
  return is_single(dtype) && is_finite(rounded) ? rounded : bound;
}

bool rounds_integers(DType dtype, std::pair<double, double> range) {
  return is_integer(dtype) && max(-range.first, range.second) >= 0x1p53;
}

void code_distinct(Coder& coder, DType dtype, const Findings& found) {
  if (is_integer(dtype)) {
    coder.form = Coder::Form::integer;
    coder.least_key = found.least_key;
    coder.codes = found.greatest_key - found.least_key + 1;
  } else if (!found.fractional && !found.infinite && found.greatest - found.least < most_bins) {
    coder.form = Coder::Form::whole;
    coder.least = found.least;
    coder.codes = static_cast<std::uint64_t>(found.greatest - found.least) + 1;
  } else {
    coder.form = Coder::Form::bits;
    coder.codes = dtype == DType::float64 ? 0 : std::uint64_t{1} << 32;
  }
}

/// Returns the range that the bins cover.
std::pair<double, double> code_equal(Coder& coder, DType dtype, Index count, std::pair<double, double> range,
                                     bool given) {
  auto [low, high] = range;
  Edges edges{count};
  edges.single_edges =
      is_single(dtype) && is_finite(static_cast<float>(low)) && is_finite(static_cast<float>(high));
  edges.single_steps = edges.single_edges && !given && is_finite(static_cast<float>(high - low));
  const auto rounded = [&](double x) { return edges.single_steps ? static_cast<float>(x) : x; };
  if (low == high) {
    low = rounded(low - 0.5);
    high = rounded(high + 0.5);
  }
  edges.scale = is_finite(high - low) ? 1 : 0.25;
  edges.first = low * edges.scale;
  edges.step = rounded(rounded(high * edges.scale - edges.first) / rounded(static_cast<double>(count)));
  edges.bins_per_unit = 1 / edges.step;
  coder = {Coder::Form::edges,
           static_cast<std::uint64_t>(count),
           0,
           0,
           true,
           as_bound(low, dtype),
           as_bound(high, dtype),
           edges};
  return {low, high};
}

/// Makes the codes dense if few enough occur.
void renumber(Executor& executor, BinnedInput& binned, const ConstArrayView& mask, Index most) {
  binned.store = NumberingStore(executor, most);
  const Numbering numbering = binned.store.emptied(executor);
  for_each_source(binned.view, mask, [&](const Box& box, const Source& values, const Source& admitted) {
    map(executor, box, Census{values, admitted, binned.coder, numbering, static_cast<std::uint32_t>(most)});
  });
  const std::uint32_t count = executor.download(numbering.count);
  if (count > most) return;
  binned.coder.dense = numbering;
  binned.coder.codes = max(count, 1U);
}

/// Which values get a code when each gets its own.
enum class Extent {
  any_byte,  ///< All 256, which needs no look at the data and no wait for the device.
  surveyed,  ///< Those from the least to the greatest, or those that occur if they are few.
  compact,   ///< Those that occur.
};

BinnedInput settle(Executor& executor, const ConstArrayView& input, const ConstArrayView& mask,
                   const Bins& asked, Index few, Extent extent) {
  BinnedInput binned{input, {}, asked, {}};
  Coder& coder = binned.coder;
  if (asked.range) {
    const auto [low, high] = *asked.range;
    if (rounds_integers(input.dtype, *asked.range) && high - low < 0x1p-20 * max(-low, high)) {
      bad_value(executor.operation(), "range is too narrow for float64 to place among integers near ", low,
                "; subtract an offset from the data");
    }
  }
  coder = bounded_coder(asked, input.dtype);
  const bool automatic = asked.rule == Bins::Rule::automatic;
  Findings found;
  if (extent == Extent::any_byte) {
    found.least_key = input.dtype == DType::int8 ? (std::uint64_t{1} << 63) - 128 : 0;
    found.greatest_key = found.least_key + 255;
  } else if (asked.rule == Bins::Rule::equal && asked.whole) {
    found = findings_from({asked.whole->least, asked.whole->greatest}, input.dtype);
  } else if (asked.rule != Bins::Rule::equal || !asked.range) {
    found = survey(executor, binned.view, mask, coder);
  }

  Index count = asked.count;
  if (asked.rule != Bins::Rule::equal) {
    code_distinct(coder, input.dtype, found);
    const auto more_than = [&](std::uint64_t limit) { return coder.codes == 0 || coder.codes > limit; };
    count = 0;
    if (automatic && few > 0) {
      if (more_than(few)) renumber(executor, binned, mask, few);
      if (more_than(few)) count = few;
    } else if (automatic && found.fractional) {
      count = bins_for_fractions;
    } else if (extent == Extent::compact) {
      renumber(executor, binned, mask, input.size());
    } else if (more_than(compact_codes)) {
      renumber(executor, binned, mask, min(input.size(), most_renumbered));
    }
  }
  binned.used = {count == 0 ? Bins::Rule::distinct : Bins::Rule::equal, count, asked.range, {}};
  if (count > 0) {
    const auto range = asked.range.value_or(std::pair(found.least, found.greatest));
    binned.used.range = code_equal(coder, input.dtype, count, range, asked.range.has_value());
    if (!asked.range && rounds_integers(input.dtype, range)) {
      code_equal(coder, input.dtype, count, {0, static_cast<double>(found.greatest_key - found.least_key)},
                 false);
      coder.form = Coder::Form::offset_edges;
      coder.least_key = found.least_key;
    }
  }
  return binned;
}

/// With automatic bins replaced by those that the whole array would get.
Bins for_the_whole(Bins asked, Index few) {
  if (asked.rule != Bins::Rule::automatic || !asked.whole) return asked;
  const bool equal = few > 0 ? std::ssize(asked.whole->distinct) > few : asked.whole->fractional;
  asked.rule = equal ? Bins::Rule::equal : Bins::Rule::distinct;
  asked.count = !equal ? 0 : few > 0 ? few : bins_for_fractions;
  return asked;
}

}  // namespace

Coder bounded_coder(const Bins& asked, DType dtype) {
  if (!asked.range) return {};
  return {.bounded = true,
          .low = as_bound(asked.range->first, dtype),
          .high = as_bound(asked.range->second, dtype)};
}

bool depends_on_values(const Bins& asked, DType dtype, Index few) {
  if (asked.rule == Bins::Rule::automatic) return few > 0 || !is_integer(dtype);
  return asked.rule == Bins::Rule::equal && !asked.range;
}

void check_bins(const char* operation, const Bins& bins) {
  if (bins.rule == Bins::Rule::equal && (bins.count < 1 || bins.count > most_bins)) {
    bad_value(operation, "bins is ", bins.count, "; use 1 to ", most_bins);
  }
  if (!bins.range) return;
  const auto [low, high] = *bins.range;
  if (!is_finite(low) || !is_finite(high) || low > high) {
    bad_value(operation, "range is (", low, ", ", high, "); it must be finite, the lower end first");
  }
}

Index few_bins(Index points) {
  Index bins = 2;
  while ((2 * bins + 1) * (2 * bins + 1) * (2 * bins + 1) < 8 * points) ++bins;
  return bins;
}

BinnedInput settle_bins(Executor& executor, const ConstArrayView& input, const ConstArrayView& mask,
                        const Bins& given, Index few, Index face) {
  const Bins asked = for_the_whole(given, few);
  const ConstArrayView values = executor.input(input);
  const int bytes = size_of(input.dtype);
  if (bytes > 2 || input.size() < Index{1} << 8 * bytes)
    return settle(executor, values, mask, asked, few, Extent::surveyed);

  // A narrow type has fewer bit patterns than the input has points. Bins are settled over those that occur,
  // and their codes listed, so that the input is read once here and labelling it is a look-up.
  const Box all{1, 1, Index{1} << 8 * bytes};
  const ArrayView patterns = executor.temporary({all.x}, input.dtype);
  map(executor, all, ListPatterns{patterns.data, bytes});
  ArrayView present;
  const bool any_byte = bytes == 1 && asked.rule != Bins::Rule::equal && few == 0 && face < 64;
  if (!any_byte) {
    present = executor.temporary({all.x}, DType::int32);
    executor.fill_bytes(static_cast<int*>(present.data), all.x, 0);
    for_each_source(values, mask, [&](const Box& box, const Source& source, const Source& admitted) {
      map(executor, box, MarkPatterns{source, admitted, static_cast<int*>(present.data)});
    });
  }
  BinnedInput binned =
      settle(executor, patterns, present, asked, few, any_byte ? Extent::any_byte : Extent::compact);
  auto* table = static_cast<std::uint32_t*>(executor.temporary({all.x}, DType::uint32).data);
  const BoxLayout line{0, {0, 0, 1}};
  map(executor, all, Tabulate{source_of(patterns, line), source_of(present, line), binned.coder, table});
  binned.view = values;
  binned.coder.table = table;
  return binned;
}

}  // namespace twinkern::jobs::entropy
