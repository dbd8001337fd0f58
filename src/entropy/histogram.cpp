/// The measures of whole arrays, from a histogram that can be counted in parts and merged.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/elementary.hpp"
#include "base/errors.hpp"
#include "entropy/inputs.hpp"
#include "entropy/labels.hpp"
#include "entropy/sweeps.hpp"
#include "exec/pipeline.hpp"

namespace twinkern {
namespace {

using namespace jobs::entropy;
using Entry = Histogram::Entry;

constexpr Index any_points = INT64_MAX;
/// Of a piece whose bins are too many to have a count each.
constexpr Index most_hashed_points = 1 << 20;

bool comes_before(const Entry& a, const Entry& b) {
  return std::pair(a.first, a.second) < std::pair(b.first, b.second);
}

/// What stands for a bin in every part of the array. Codes of distinct values start from the part's least.
std::uint64_t key_of(const BinnedInput& input, std::uint64_t code) {
  const Coder& coder = input.coder;
  switch (coder.form) {
    case Coder::Form::integer: return code + coder.least_key;
    case Coder::Form::whole: return ordered_key(static_cast<double>(code) + coder.least + 0.0);
    case Coder::Form::bits:
      return ordered_key(input.view.dtype == DType::float64
                             ? bit_cast<double>(code)
                             : bit_cast<float>(static_cast<std::uint32_t>(code)));
    default: return code;
  }
}

/// `views` are the two inputs and the mask. Labels are the slots of `sparse` if it has any.
std::vector<std::uint64_t> count_labels(Executor& executor, const std::vector<ConstArrayView>& views,
                                        const Coder& first, const Coder& second, const Numbering& sparse,
                                        Index labels) {
  const auto counts = executor.scratch<std::uint64_t>(labels);
  executor.fill_bytes(counts.get(), labels, 0);
  const auto strides = [&](int i) { return &views[views[i].data != nullptr ? i : 0].strides; };
  for_each_box(views[0].shape, {strides(0), strides(1), strides(2)},
               [&](const Box& box, const BoxLayouts& at) {
                 const LabelPass pass{.first = source_of(views[0], at[0]),
                                      .second = source_of(views[1], at[1]),
                                      .mask = source_of(views[2], at[2]),
                                      .first_coder = first,
                                      .second_coder = second,
                                      .marginal = views[1].data != nullptr ? Marginal::both : Marginal::first,
                                      .missing = ~0U,
                                      .sparse = sparse};
                 tally(executor, box, pass, counts.get(), labels);
               });
  return executor.download(counts.get(), labels);
}

/// Where few of the possible bins can occur. `second`'s view has no data if there is one input.
Histogram count_by_hashing(Executor& executor, const std::vector<ConstArrayView>& views,
                           const BinnedInput& first, const BinnedInput& second) {
  const bool paired = views[1].data != nullptr;
  const auto is_wide = [&](const BinnedInput& input) { return paired && LabelPass::is_wide(input.coder); };
  const NumberingStore store(executor,
                             views[0].size() * (1 + (is_wide(first) ? 1 : 0) + (is_wide(second) ? 1 : 0)));
  const Numbering sparse = store.emptied(executor);
  const auto counts =
      count_labels(executor, views, first.coder, second.coder, sparse, Index{sparse.slots} + 1);
  auto keys = executor.download(sparse.keys, Index{sparse.slots} + 1);
  keys.back() = Numbering::vacant;
  const auto key = [&](const BinnedInput& input, std::uint64_t narrowed) {
    return key_of(input, is_wide(input) ? keys[narrowed] : narrowed);
  };
  Histogram found;
  for (std::size_t slot = 0; slot < counts.size(); ++slot) {
    if (counts[slot] == 0) continue;
    found.entries.push_back(
        paired ? Entry{key(first, keys[slot] >> 32), key(second, keys[slot] & ~0U), counts[slot]}
               : Entry{key(first, keys[slot]), 0, counts[slot]});
  }
  std::ranges::sort(found.entries, comes_before);
  return found;
}

/// Of arrays that fit on the device.
void add_counts(Executor& executor, const std::vector<ConstArrayView>& views, const Bins (&asked)[2],
                Index few, Histogram& all) {
  const bool paired = views[1].data != nullptr;
  const ConstArrayView mask = views[2].data != nullptr ? executor.input(views[2]) : views[2];
  const ConstArrayView inputs[] = {executor.input(views[0]), paired ? executor.input(views[1]) : views[1]};
  Bins bins[] = {asked[0], asked[1]};
  if (paired) survey_together(executor, inputs, mask, bins);
  const auto settled = [&](int i) {
    return settle_bins(executor, inputs[i], mask, bins[i], few, 0, Codes::ordered);
  };
  const BinnedInput first = settled(0);
  const BinnedInput second = paired ? settled(1) : BinnedInput{.coder = {.codes = 1}};
  all.bins = {first.used, paired ? std::optional(second.used) : std::nullopt};

  std::uint64_t labels = 0;
  if (__builtin_mul_overflow(first.coder.codes, second.coder.codes, &labels) || labels == 0 ||
      labels > static_cast<std::uint64_t>(std::clamp<Index>(4 * first.view.size(), 1 << 16, 1 << 22))) {
    return for_each_piece(
        executor, {first.view, second.view, mask}, most_hashed_points,
        [&](const auto& pieces) { all.merge(count_by_hashing(executor, pieces, first, second)); });
  }
  const auto counts = count_labels(executor, {first.view, second.view, mask}, first.coder, second.coder, {},
                                   static_cast<Index>(labels));
  Histogram found;
  found.entries.reserve(counts.size() - std::ranges::count(counts, 0U));
  const std::uint64_t* count = counts.data();
  for (std::uint64_t a = 0; a < first.coder.codes; ++a) {
    for (std::uint64_t b = 0; b < second.coder.codes; ++b, ++count) {
      if (*count > 0) found.entries.push_back({key_of(first, a), key_of(second, b), *count});
    }
  }
  if (all.entries.empty()) {
    all.entries = std::move(found.entries);
  } else {
    all.merge(found);
  }
}

/// In bits, of the counts in the order of their bins.
double entropy_of(const std::vector<std::uint64_t>& counts) {
  const auto total = static_cast<double>(std::accumulate(counts.begin(), counts.end(), std::uint64_t{0}));
  std::vector<double> terms(counts.begin(), counts.end());
  cpu::with_instruction_set(cpu::best_instruction_set(), [&]() TWINKERN_INLINED {
    double* each = terms.data();
    const Index count = std::ssize(terms);
    const double all = total;
    TWINKERN_SIMD
    for (Index i = 0; i < count; ++i) each[i] *= binary_logarithm(all / each[i]);
  });
  double sum = 0, lost = 0;
  for (const double each : terms) {
    const double term = each - lost;
    const double next = sum + term;
    lost = (next - sum) - term;
    sum = next;
  }
  return counts.size() > 1 ? sum / total : 0;
}

double marginal_entropy(const std::vector<Entry>& entries, std::uint64_t Entry::*bin) {
  if (entries.empty()) return 0;
  const auto [least, greatest] = std::ranges::minmax(entries, {}, bin);
  std::vector<std::uint64_t> counts;
  if (greatest.*bin - least.*bin < 4 * entries.size()) {
    counts.resize(greatest.*bin - least.*bin + 1);
    for (const Entry& entry : entries) counts[entry.*bin - least.*bin] += entry.count;
    std::erase(counts, 0U);
    return entropy_of(counts);
  }
  std::vector<Entry> sorted = entries;
  if (!std::ranges::is_sorted(sorted, {}, bin)) std::ranges::sort(sorted, {}, bin);
  for (std::size_t i = 0; i < sorted.size(); ++i) {
    if (i == 0 || sorted[i].*bin != sorted[i - 1].*bin) counts.push_back(0);
    counts.back() += sorted[i].count;
  }
  return entropy_of(counts);
}

double measure_of(Measure measure, const ConstArrayView& a, const std::optional<ConstArrayView>& b,
                  const EntropyOptions& options, const Context& context) {
  return count_bins(measure, a, b, options, context).measure(measure, options.base);
}

const char* name_of(Measure measure) {
  switch (measure) {
    case Measure::entropy: return "entropy";
    case Measure::joint: return "joint_entropy";
    case Measure::conditional: return "conditional_entropy";
    default: return "mutual_information";
  }
}

}  // namespace

void Histogram::merge(const Histogram& other) {
  std::vector<Entry> merged(entries.size() + other.entries.size());
  std::ranges::merge(entries, other.entries, merged.begin(), comes_before);
  std::size_t kept = 0;
  for (const Entry entry : merged) {
    if (kept > 0 && !comes_before(merged[kept - 1], entry)) {
      merged[kept - 1].count += entry.count;
    } else {
      merged[kept++] = entry;
    }
  }
  merged.resize(kept);
  entries = std::move(merged);
}

double Histogram::measure(Measure measure, double base) const {
  check_base(name_of(measure), base);
  const DefaultRounding rounding;
  const double unit = binary_logarithm(base);
  if (measure == Measure::entropy) return marginal_entropy(entries, &Entry::first) / unit;
  std::vector<std::uint64_t> counts(entries.size());
  std::ranges::transform(entries, counts.begin(), &Entry::count);
  const double joint = entropy_of(counts);
  if (measure == Measure::joint) return joint / unit;
  const double second = marginal_entropy(entries, &Entry::second);
  if (measure == Measure::conditional) return max(joint - second, 0.0) / unit;
  const double both = marginal_entropy(entries, &Entry::first) + second;
  const double mutual = max(both - joint, 0.0);
  if (measure == Measure::mutual) return mutual / unit;
  return both > 0 ? min(2 * mutual / both, 1.0) : 0;
}

Histogram count_bins(Measure measure, const ConstArrayView& a, const std::optional<ConstArrayView>& b,
                     const EntropyOptions& options, const Context& context) {
  const char* operation = name_of(measure);
  if (b.has_value() == (measure == Measure::entropy))
    bad_value(operation, "this measure takes ", b ? "one input" : "two inputs");
  const Inputs inputs = checked_inputs(operation, a, b ? &*b : nullptr, options);
  const Workload workload{.place = place_of(a),
                          .bytes = bytes_of(operation, inputs),
                          .cpu_seconds = static_cast<double>(a.size()) * (b ? 8e-9 : 4e-9),
                          .waits = 8,
                          .streams = true};
  const std::vector<ConstArrayView> arrays{a, b.value_or(ConstArrayView()),
                                           options.mask.value_or(ConstArrayView())};
  const auto is_automatic = [](const Bins& bins) { return bins.rule == Bins::Rule::automatic; };
  Index few = 0;
  if (b && compares(measure) &&
      (is_automatic(options.bins) || is_automatic(options.second_bins.value_or(options.bins))))
    few = few_bins(options.whole_points ? *options.whole_points : count_points(a, *b, options, context));
  return execute(operation, context, workload, [&](Executor& executor) {
    Bins bins[] = {options.bins, options.second_bins.value_or(options.bins)};
    Histogram all{.bins = {bins[0], b ? std::optional(bins[1]) : std::nullopt}};
    if (a.size() == 0) return all;
    if (!wants_pieces(executor, {&a, b ? &*b : &a, &arrays[2]})) {
      add_counts(executor, arrays, bins, few, all);
      return all;
    }
    for (int i = 0; i < (b ? 2 : 1); ++i)
      summarise_whole(operation, arrays[i], arrays[2], bins[i], few, context);
    for_each_piece(executor, arrays, any_points,
                   [&](const auto& pieces) { add_counts(executor, pieces, bins, few, all); });
    return all;
  });
}

std::int64_t count_points(const ConstArrayView& a, const ConstArrayView& b, const EntropyOptions& options,
                          const Context& context) {
  checked_inputs("count_points", a, &b, options);
  const Coder first = bounded_coder(options.bins, a.dtype);
  const Coder second = bounded_coder(options.second_bins.value_or(options.bins), b.dtype);
  if (is_integer(a.dtype) && is_integer(b.dtype) && !first.bounded && !second.bounded && !options.mask)
    return a.size();
  const auto one_bin = [](const Coder& coder) {
    return Bins::listed({coder.low, max(coder.high, std::nextafter(coder.low, infinity))});
  };
  const Histogram all =
      count_bins(Measure::joint, a, b, {one_bin(first), one_bin(second), options.mask}, context);
  return all.entries.empty() ? 0 : static_cast<std::int64_t>(all.entries[0].count);
}

double entropy(const ConstArrayView& image, const EntropyOptions& options, const Context& context) {
  return measure_of(Measure::entropy, image, std::nullopt, options, context);
}

double joint_entropy(const ConstArrayView& a, const ConstArrayView& b, const EntropyOptions& options,
                     const Context& context) {
  return measure_of(Measure::joint, a, b, options, context);
}

double conditional_entropy(const ConstArrayView& a, const ConstArrayView& b, const EntropyOptions& options,
                           const Context& context) {
  return measure_of(Measure::conditional, a, b, options, context);
}

double mutual_information(const ConstArrayView& a, const ConstArrayView& b, const EntropyOptions& options,
                          const Context& context) {
  return measure_of(options.normalized ? Measure::normalized : Measure::mutual, a, b, options, context);
}

}  // namespace twinkern
