#include "entropy/bins.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/views.hpp"
#include "entropy/sweeps.hpp"
#include "entropy/tails.hpp"

namespace twinkern::jobs::entropy {
namespace {

constexpr Index most_bins = Index{1} << 31;
constexpr Index bins_for_fractions = 256;
constexpr std::uint64_t most_listed = 1 << 16;

/// Codes that are spread wider than this are renumbered if few of them occur, so that one outlier does not
/// cost an image the kernels for few bins.
constexpr std::uint64_t compact_codes = 512;
constexpr Index most_renumbered = 8192;

Scratch<Maxima<4>> surveyed(Executor& executor, const ConstArrayView& input, const ConstArrayView& mask,
                            const Coder& coder) {
  auto maxima = executor.scratch<Maxima<4>>(1);
  executor.fill_bytes(maxima.get(), 1, 0);
  survey(executor, input, mask, coder, maxima.get());
  return maxima;
}

void code_distinct(Coder& coder, DType dtype, const Findings& found) {
  if (is_integer(dtype)) {
    coder.form = Coder::Form::integer;
    coder.least_key = found.least_key;
    coder.least = found.least;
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

/// Makes the codes dense if few enough occur.
void renumber(Executor& executor, BinnedInput& binned, const ConstArrayView& mask, Index most) {
  binned.store = NumberingStore(executor, most);
  const Numbering numbering = binned.store.emptied(executor);
  for_each_source(binned.view, mask, [&](const Box& box, const Source& values, const Source& admitted) {
    const Census census{values, admitted, binned.coder, numbering, static_cast<std::uint32_t>(most)};
    // If a few points show that there are too many codes, all the GPU's threads need not fight over the
    // table.
    if (executor.on_gpu() && box.size() > max<Index>(most, 1 << 20))
      map(executor, {1, 1, min(box.x, 4 * most)}, census);
    map(executor, box, census);
  });
  const std::uint32_t count = executor.download(numbering.count);
  if (count > most) return;
  binned.coder.dense = numbering;
  binned.coder.codes = max(count, 1U);
}

/// Which values get a code when each gets its own.
enum class Extent {
  any_value,  ///< All of the type, which needs no look at the data and no wait for the device.
  spanned,    ///< Those from the least to the greatest.
  surveyed,   ///< Those from the least to the greatest, or those that occur if they are few.
  compact,    ///< Those that occur.
};

/// Whether the input holds integers that each get their own bin, however many there are.
bool is_each_distinct(const Bins& asked, DType dtype, Index few) {
  return is_integer(dtype) &&
         (asked.rule == Bins::Rule::distinct || (asked.rule == Bins::Rule::automatic && few == 0));
}

/// Whether finding which bytes occur is likely to save more than it costs, which on the GPU is about 40 us.
bool pays_to_look(const Executor& executor, Index points, Index face) {
  return executor.on_gpu() ? face >= 64 || (face >= 11 && points * (face + 4) > 25'000'000) : face >= 4;
}

/// Whether bins can be settled without knowing which values occur.
bool tells_bins(const Overview& seen, const Bins& asked, DType dtype, Index few, Codes codes) {
  if (asked.rule == Bins::Rule::equal) return true;
  if (asked.rule == Bins::Rule::distinct || few == 0) return is_integer(dtype) && codes == Codes::ordered;
  return seen.distinct > few ||
         (is_integer(dtype) && seen.all.greatest - seen.all.least < static_cast<double>(few));
}

BinnedInput settle_listed(Executor& executor, const ConstArrayView& input, const Bins& asked) {
  BinnedInput binned{input, {}, asked, {}, executor.upload(asked.edges)};
  binned.used.count = std::ssize(asked.edges) - 1;
  binned.coder = {.form = Coder::Form::listed,
                  .codes = asked.edges.size() - 1,
                  .bounded = true,
                  .low = asked.edges.front(),
                  .high = asked.edges.back(),
                  .edges = {.count = 1},  // All that one bin needs.
                  .listed = binned.edges.get()};
  return binned;
}

/// `find_ends` returns the percentiles to which the range is trimmed. If it is empty, nothing is trimmed.
BinnedInput settle(Executor& executor, const ConstArrayView& input, const ConstArrayView& mask,
                   const Bins& asked, Index few, Extent extent, const std::optional<Overview>& seen,
                   const std::function<Findings()>& find_ends) {
  if (asked.rule == Bins::Rule::listed) return settle_listed(executor, input, asked);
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
  // Renumbered integers need no least value.
  const bool renumbers = extent == Extent::compact && is_each_distinct(asked, input.dtype, few);
  if (extent == Extent::any_value || renumbers) {
    found = findings_of_any(input.dtype);
  } else if (seen) {
    found = seen->all;
  } else if (asked.rule == Bins::Rule::equal && asked.whole) {
    found = findings_from(Findings{asked.whole->least, asked.whole->greatest}, input.dtype);
  } else if (asked.rule != Bins::Rule::equal || !asked.range) {
    found = survey_values(executor, input, mask, coder);
  }

  Index count = asked.count;
  if (asked.rule != Bins::Rule::equal) {
    code_distinct(coder, input.dtype, found);
    const auto more_than = [&](std::uint64_t limit) { return coder.codes == 0 || coder.codes > limit; };
    count = 0;
    if (automatic && few > 0) {
      if (more_than(few) && !(seen && seen->distinct > few)) renumber(executor, binned, mask, few);
      if (more_than(few)) count = asked.count > 0 ? asked.count : few;
      if (extent == Extent::spanned) {
        coder.dense = {};
        code_distinct(coder, input.dtype, found);
      }
    } else if (automatic && found.fractional) {
      count = bins_for_fractions;
    } else if (extent == Extent::compact) {
      renumber(executor, binned, mask, input.size());
    } else if (extent == Extent::surveyed && more_than(compact_codes)) {
      renumber(executor, binned, mask, min(input.size(), most_renumbered));
    }
  }
  binned.used = {count == 0 ? Bins::Rule::distinct : Bins::Rule::equal, count, asked.range, {}};
  if (count > 0) {
    binned.used.range = asked.range ? code_equal(coder, input.dtype, count, *asked.range, true)
                                    : code_equal(coder, input.dtype, count, found);
    if (find_ends) trim_range(binned, count, found, find_ends());
    binned.used.edges = edges_of(coder);
  }
  return binned;
}

/// Equal bins over the input's own range, which the host never learns: the input is replaced by its bins.
BinnedInput settle_on_device(Executor& executor, const ConstArrayView& input, const ConstArrayView& mask,
                             const Bins& asked) {
  const auto coder = executor.scratch<Coder>(1);
  map(executor, {},
      SettleEqualBins{surveyed(executor, input, mask, {}).get(), input.dtype, asked.count, coder.get()});
  const ArrayView bins = executor.temporary(input.shape, DType::uint32, input.strides);
  for_each_box(input.shape, {&input.strides, &bins.strides}, [&](const Box& box, const BoxLayouts& layouts) {
    map(executor, box,
        WriteBins{source_of(input, layouts[0]), coder.get(),
                  static_cast<std::uint32_t*>(bins.data) + layouts[1].offset, layouts[1].strides});
  });
  const Coder of_bins{.codes = static_cast<std::uint64_t>(asked.count),
                      .bounded = true,
                      .high = static_cast<double>(asked.count - 1)};
  return {bins, of_bins, asked, {}};
}

/// With automatic bins replaced by those that the whole array would get.
Bins for_the_whole(Bins asked, Index few) {
  if (asked.rule != Bins::Rule::automatic || !asked.whole) return asked;
  const bool equal = are_equal(*asked.whole, few);
  asked.rule = equal ? Bins::Rule::equal : Bins::Rule::distinct;
  asked.count = !equal ? 0 : few == 0 ? bins_for_fractions : asked.count > 0 ? asked.count : few;
  return asked;
}

BinnedInput settle_input(Executor& executor, const ConstArrayView& input, const ConstArrayView& mask,
                         const Bins& given, Index few, Index face, const std::optional<Overview>& seen,
                         Codes codes) {
  const Bins asked = for_the_whole(given, few);
  const ConstArrayView values = executor.input(input);
  const int bytes = size_of(input.dtype);
  const bool equal = asked.rule == Bins::Rule::equal, ordered = codes == Codes::ordered;
  std::function<Findings()> find_ends;
  if (given.rule == Bins::Rule::automatic && !given.range) {
    find_ends = [&] {
      if (seen && seen->ends) return *seen->ends;
      if (given.whole) return tail_ends(executor.operation(), *given.whole, input.dtype);
      return input.size() < values_per_tail_value ? Findings{} : find_tail_ends(executor, values, mask);
    };
  }
  // A graph cannot look at the data from the host.
  if (executor.capturing() && !equal)
    return settle(executor, values, mask, asked, few, Extent::any_value, seen, find_ends);
  if (executor.capturing() && !asked.range && !asked.whole)
    return settle_on_device(executor, values, mask, asked);
  if (bytes > 2 || input.size() < Index{1} << 8 * bytes)
    return settle(executor, values, mask, asked, few, ordered ? Extent::spanned : Extent::surveyed, seen,
                  find_ends);

  // A narrow type has fewer bit patterns than the input has points. Bins are settled over those that occur,
  // and their codes listed, so that the input is read once here and labelling it is a look-up.
  const Box all{1, 1, Index{1} << 8 * bytes};
  const bool any_byte = bytes == 1 && !equal && few == 0 && !pays_to_look(executor, input.size(), face);
  // If the bins are already known, marking the patterns that occur only saves the CPU from coding the rest.
  const bool is_known = asked.rule == Bins::Rule::listed || (equal && (asked.range || asked.whole)) ||
                        (seen && tells_bins(*seen, asked, input.dtype, few, codes));
  ArrayView present;
  if (!any_byte && !(is_known && (bytes == 1 || executor.on_gpu() || input.size() > 16 * all.x))) {
    // A count follows the marks.
    present = executor.temporary({all.x + 2}, DType::int32);
    present.shape[0] = all.x;
    executor.fill_bytes(static_cast<int*>(present.data), all.x + 2, 0);
    for_each_source(values, mask, [&](const Box& box, const Source& source, const Source& admitted) {
      mark_patterns(executor, box, {source, admitted, static_cast<int*>(present.data)});
    });
    if (!ordered && !asked.range && is_each_distinct(asked, input.dtype, few) &&
        input.dtype != DType::boolean) {
      auto* table = static_cast<std::uint32_t*>(present.data);
      auto* count = reinterpret_cast<std::uint64_t*>(table + all.x);
      map(executor, all, NumberPatterns{table, count});
      return {values,
              {.codes = max<std::uint64_t>(executor.download(count), 1), .table = table},
              Bins::distinct()};
    }
  }
  const ArrayView patterns = executor.temporary({all.x}, input.dtype);
  const ListPatterns list{patterns.data, bytes};
  if (present.data != nullptr) map(executor, all, list);
  BinnedInput binned = settle(executor, patterns, present, asked, few,
                              any_byte  ? Extent::any_value
                              : ordered ? Extent::spanned
                                        : Extent::compact,
                              seen, find_ends);
  auto* table = static_cast<std::uint32_t*>(executor.temporary({all.x}, DType::uint32).data);
  const BoxLayout line{0, {0, 0, 1}};
  map(executor, all,
      Tabulate{list, source_of(patterns, line), source_of(present, line), binned.coder, table});
  binned.view = values;
  binned.coder.table = table;
  return binned;
}

}  // namespace

Findings survey_values(Executor& executor, const ConstArrayView& input, const ConstArrayView& mask,
                       const Coder& bounds) {
  return findings_from(executor.download(surveyed(executor, input, mask, bounds).get()), input.dtype);
}

void survey(Executor& executor, const ConstArrayView& input, const ConstArrayView& mask, const Coder& bounds,
            Maxima<4>* maxima) {
  for_each_source(input, mask, [&](const Box& box, const Source& values, const Source& admitted) {
    const Survey pass{values, admitted, bounds.bounded, bounds.low, bounds.high};
    run_survey(executor, box, pass, maxima);
  });
}

void trim_range(BinnedInput& binned, Index count, const Findings& all, const Findings& ends) {
  const DType dtype = binned.view.dtype;
  if (ends.least == ends.greatest || rounds_integers(dtype, {ends.least, ends.greatest})) return;
  binned.used.range = code_equal(binned.coder, dtype, count, ends);
  binned.coder.low = all.least;
  binned.coder.high = all.greatest;
}

std::vector<double> edges_of(const Coder& coder) {
  if (coder.form != Coder::Form::edges || coder.codes > most_listed) return {};
  std::vector<double> edges{coder.low};
  for (Index i = 1; i < coder.edges.count; ++i)
    edges.push_back(coder.edges.edge(static_cast<double>(i)) / coder.edges.scale);
  edges.push_back(coder.high);
  edges.erase(std::unique(edges.begin(), edges.end()), edges.end());
  return edges;
}

Coder bounded_coder(const Bins& asked, DType dtype) {
  if (!asked.range) return {};
  return {.bounded = true,
          .low = as_bound(asked.range->first, dtype),
          .high = as_bound(asked.range->second, dtype)};
}

bool are_equal(const ValueSummary& whole, Index few) {
  return few > 0 ? std::ssize(whole.distinct) > few : whole.fractional;
}

bool depends_on_values(const Bins& asked, DType dtype, Index few) {
  if (asked.rule == Bins::Rule::automatic) return few > 0 || !is_integer(dtype);
  return asked.rule == Bins::Rule::equal && !asked.range;
}

void check_bins(const char* operation, const Bins& bins) {
  if (bins.rule == Bins::Rule::equal && (bins.count < 1 || bins.count > most_bins)) {
    bad_value(operation, "bins is ", bins.count, "; use 1 to ", most_bins);
  }
  if (bins.rule == Bins::Rule::listed) {
    if (bins.edges.size() < 2) bad_value(operation, "bins has ", bins.edges.size(), " edges; give 2 or more");
    const auto fault = std::ranges::adjacent_find(bins.edges, [](double a, double b) { return !(a < b); });
    if (fault != bins.edges.end())
      bad_value(operation, "bins has the edge ", fault[1], " after ", fault[0], "; edges must increase");
    if (bins.range) bad_value(operation, "bins has edges, which set the range; leave range out");
  }
  if (!bins.range) return;
  const auto [low, high] = *bins.range;
  if (!is_finite(low) || !is_finite(high) || low > high) {
    bad_value(operation, "range is (", low, ", ", high, "); it must be finite, the lower end first");
  }
}

Index few_bins(Index points) {
  Index bins = 2;
  while (bins < most_few_bins && (2 * bins + 1) * (2 * bins + 1) * (2 * bins + 1) < 80 * points) ++bins;
  return bins;
}

Index bins_for_whole_arrays(Index points) {
  Index bins = 2;
  const auto fourth_power = [](Index x) { return x * x * x * x; };
  while (bins < most_few_bins && fourth_power(2 * bins + 1) / 256 < points) ++bins;
  return bins;
}

BinnedInput settle_bins(Executor& executor, const ConstArrayView& input, const ConstArrayView& mask,
                        const Bins& given, Index few, Index face, const std::optional<Overview>& seen,
                        Codes codes) {
  BinnedInput binned = settle_input(executor, input, mask, given, few, face, seen, codes);
  binned.counts_all = !given.range && !given.whole && given.rule != Bins::Rule::listed &&
                      (is_integer(input.dtype) || (seen && seen->points));
  return binned;
}

}  // namespace twinkern::jobs::entropy
