/// The measures of whole arrays, from a histogram that can be counted in parts and merged.
#include <algorithm>
#include <cmath>

#include "base/errors.hpp"
#include "entropy/inputs.hpp"
#include "entropy/labels.hpp"
#include "entropy/sums.hpp"
#include "entropy/sweeps.hpp"
#include "exec/pipeline.hpp"

namespace twinkern {
namespace {

using namespace jobs::entropy;
using Entry = Histogram::Entry;

constexpr Index any_points = INT64_MAX;
/// The most points in a piece that is counted by hashing.
constexpr Index most_hashed_points = 1 << 20;

bool comes_before(const Entry& a, const Entry& b) {
  return std::pair(a.first, a.second) < std::pair(b.first, b.second);
}

/// A bin's key, which is the same in all parts of the array. Its code may count from one part's least value.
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

/// `views` are the two inputs and the mask. Labels are the slots of `sparse` if it has any. Zeroed
/// HistogramSums follow the counts.
Scratch<std::uint64_t> count_labels(Executor& executor, const std::vector<ConstArrayView>& views,
                                    const Coder& first, const Coder& second, const Numbering& sparse,
                                    Index labels) {
  const Index words = labels + Index{sizeof(HistogramSums) / 8};
  auto counts = executor.scratch<std::uint64_t>(words);
  executor.fill_bytes(counts.get(), words, 0);
  const auto strides = [&](int i) { return &views[views[i].data != nullptr ? i : 0].strides; };
  for_each_box(views[0].shape, {strides(0), strides(1), strides(2)},
               [&](const Box& box, const BoxLayouts& at) {
                 const LabelPass pass{.first = source_of(views[0], at[0]),
                                      .second = source_of(views[1], at[1]),
                                      .mask = source_of(views[2], at[2]),
                                      .first_coder = first,
                                      .second_coder = second,
                                      .is_joint = views[1].data != nullptr,
                                      .missing = ~0U,
                                      .sparse = sparse};
                 tally(executor, box, pass, counts.get(), labels);
               });
  return counts;
}

/// For sparse histograms. `second`'s view has no data if there is one input.
Histogram count_by_hashing(Executor& executor, const std::vector<ConstArrayView>& views,
                           const BinnedInput& first, const BinnedInput& second) {
  const bool paired = views[1].data != nullptr;
  const auto is_wide = [&](const BinnedInput& input) { return paired && LabelPass::is_wide(input.coder); };
  const NumberingStore store(executor,
                             views[0].size() * (1 + (is_wide(first) ? 1 : 0) + (is_wide(second) ? 1 : 0)));
  const Numbering sparse = store.emptied(executor);
  const Index slots = Index{sparse.slots} + 1;
  const auto counts =
      executor.download(count_labels(executor, views, first.coder, second.coder, sparse, slots).get(), slots);
  auto keys = executor.download(sparse.keys, slots);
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

/// One call's counts, or only their sums.
class Counter {
 public:
  Counter(Measure measure, const EntropyOptions& options, bool keeps_counts)
      : measure_(measure), options_(options), keeps_counts_(keeps_counts) {}

  void count(const ConstArrayView& a, const std::optional<ConstArrayView>& b, const Context& context);

  Histogram all;
  std::optional<HistogramSums> sums;  ///< In place of the entries.

 private:
  void add_counts(Executor& executor, const std::vector<ConstArrayView>& views, const Bins (&bins)[2]);
  void set_points(Index points) {
    few_ = few_bins(points);
    equal_bins_ = min(*few_, bins_for_whole_arrays(points));
  }

  Measure measure_;
  const EntropyOptions& options_;
  bool keeps_counts_;
  std::optional<Index> few_;  ///< Empty until the points have been counted.
  Index equal_bins_ = 0;      ///< Automatic bins for an input that has more than `few_` values.
};

/// `views` fit on the device.
void Counter::add_counts(Executor& executor, const std::vector<ConstArrayView>& views,
                         const Bins (&bins)[2]) {
  const bool paired = views[1].data != nullptr;
  const ConstArrayView mask = views[2].data != nullptr ? executor.input(views[2]) : views[2];
  const ConstArrayView inputs[] = {executor.input(views[0]), paired ? executor.input(views[1]) : views[1]};
  const auto seen = look_over(executor, {inputs, paired ? 2U : 1U}, mask, bins, few_, true);
  if (!few_ && seen[0] && seen[0]->points && seen[1] && seen[1]->points) set_points(*seen[0]->points);
  if (!few_) {
    EntropyOptions there = options_;
    Context context = executor.context();
    if (there.mask) there.mask = mask;
    context.device = executor.on_gpu() ? Device::gpu : Device::cpu;
    set_points(count_points(inputs[0], inputs[1], there, context));
  }
  const auto settled = [&](int i) {
    Bins asked = bins[i];
    if (asked.rule == Bins::Rule::automatic) asked.count = equal_bins_;
    return settle_bins(executor, inputs[i], mask, asked, *few_, 0, seen[i], Codes::ordered);
  };
  BinnedInput first = settled(0);
  BinnedInput second = paired ? settled(1) : BinnedInput{.coder = {.codes = 1}};
  all.bins = {std::move(first.used), paired ? std::optional(std::move(second.used)) : std::nullopt};

  std::uint64_t product = 0;
  if (__builtin_mul_overflow(first.coder.codes, second.coder.codes, &product) || product == 0 ||
      product > static_cast<std::uint64_t>(std::clamp<Index>(4 * first.view.size(), 1 << 16, 1 << 22))) {
    return for_each_piece(
        executor, {first.view, second.view, mask}, most_hashed_points,
        [&](const auto& pieces) { all.merge(count_by_hashing(executor, pieces, first, second)); });
  }
  const auto labels = static_cast<Index>(product), rows = static_cast<Index>(first.coder.codes);
  const auto counted =
      count_labels(executor, {first.view, second.view, mask}, first.coder, second.coder, {}, labels);
  if (!keeps_counts_) {
    sums = sum_counts(executor, counted.get(), rows, labels / rows, compares(measure_));
    return;
  }
  const auto counts = executor.download(counted.get(), labels);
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

TermSum marginal_sum(const std::vector<Entry>& entries, std::uint64_t Entry::*bin) {
  if (entries.empty()) return {};
  const auto [least, greatest] = std::ranges::minmax(entries, {}, bin);
  std::vector<std::uint64_t> counts;
  if (greatest.*bin - least.*bin < 4 * entries.size()) {
    counts.resize(greatest.*bin - least.*bin + 1);
    for (const Entry& entry : entries) counts[entry.*bin - least.*bin] += entry.count;
    return sum_terms(counts);
  }
  std::vector<Entry> sorted = entries;
  if (!std::ranges::is_sorted(sorted, {}, bin)) std::ranges::sort(sorted, {}, bin);
  for (std::size_t i = 0; i < sorted.size(); ++i) {
    if (i == 0 || sorted[i].*bin != sorted[i - 1].*bin) counts.push_back(0);
    counts.back() += sorted[i].count;
  }
  return sum_terms(counts);
}

/// Whether all the points count, whatever the values.
bool counts_all(const ConstArrayView& a, const ConstArrayView& b, const EntropyOptions& options) {
  return is_integer(a.dtype) && is_integer(b.dtype) && !options.mask && !options.bins.range &&
         !options.second_bins.value_or(options.bins).range;
}

const char* name_of(Measure measure) {
  switch (measure) {
    case Measure::entropy: return "entropy";
    case Measure::joint: return "joint_entropy";
    case Measure::conditional: return "conditional_entropy";
    default: return "mutual_information";
  }
}

void Counter::count(const ConstArrayView& a, const std::optional<ConstArrayView>& b, const Context& context) {
  const char* operation = name_of(measure_);
  if (b.has_value() == (measure_ == Measure::entropy))
    bad_value(operation, "this measure takes ", b ? "one input" : "two inputs");
  const Inputs inputs = checked_inputs(operation, a, b ? &*b : nullptr, options_);
  const Workload workload{.place = place_of(a),
                          .bytes = bytes_of(operation, inputs),
                          .cpu_seconds = static_cast<double>(a.size()) * (b ? 8e-9 : 4e-9),
                          .waits = 8,
                          .streams = true};
  const std::vector<ConstArrayView> arrays{a, b.value_or(ConstArrayView()),
                                           options_.mask.value_or(ConstArrayView())};
  const auto is_automatic = [](const Bins& bins) { return bins.rule == Bins::Rule::automatic; };
  if (!compares(measure_) ||
      !(is_automatic(options_.bins) || is_automatic(options_.second_bins.value_or(options_.bins)))) {
    few_ = 0;
  } else if (options_.whole_points || counts_all(a, *b, options_)) {
    set_points(options_.whole_points.value_or(a.size()));
  }
  execute(operation, context, workload, [&](Executor& executor) {
    Bins bins[] = {options_.bins, options_.second_bins.value_or(options_.bins)};
    all = {.bins = {bins[0], b ? std::optional(bins[1]) : std::nullopt}};
    if (a.size() == 0) return;
    if (!wants_pieces(executor, {&a, b ? &*b : &a, &arrays[2]})) return add_counts(executor, arrays, bins);
    keeps_counts_ = true;
    if (!few_) set_points(count_points(a, *b, options_, context));
    for (int i = 0; i < (b ? 2 : 1); ++i)
      summarise_whole(operation, arrays[i], arrays[2], bins[i], *few_, context);
    for_each_piece(executor, arrays, any_points,
                   [&](const auto& pieces) { add_counts(executor, pieces, bins); });
  });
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
  if (measure == Measure::entropy) return measure_of({marginal_sum(entries, &Entry::first)}, measure, base);
  std::vector<std::uint64_t> counts(entries.size());
  std::ranges::transform(entries, counts.begin(), &Entry::count);
  HistogramSums sums{sum_terms(counts)};
  if (compares(measure)) {
    sums.first = marginal_sum(entries, &Entry::first);
    sums.second = marginal_sum(entries, &Entry::second);
  }
  return measure_of(sums, measure, base);
}

Histogram count_bins(Measure measure, const ConstArrayView& a, const std::optional<ConstArrayView>& b,
                     const EntropyOptions& options, const Context& context) {
  Counter counter(measure, options, true);
  counter.count(a, b, context);
  return std::move(counter.all);
}

WholeMeasure measure_whole(Measure measure, const ConstArrayView& a, const std::optional<ConstArrayView>& b,
                           const EntropyOptions& options, const Context& context) {
  Counter counter(measure, options, false);
  counter.count(a, b, context);
  return {counter.sums ? measure_of(*counter.sums, measure, options.base)
                       : counter.all.measure(measure, options.base),
          std::move(counter.all.bins)};
}

std::int64_t count_points(const ConstArrayView& a, const ConstArrayView& b, const EntropyOptions& options,
                          const Context& context) {
  checked_inputs("count_points", a, &b, options);
  if (counts_all(a, b, options)) return a.size();
  const Coder first = bounded_coder(options.bins, a.dtype);
  const Coder second = bounded_coder(options.second_bins.value_or(options.bins), b.dtype);
  const auto one_bin = [](const Coder& coder) {
    return Bins::listed({coder.low, max(coder.high, std::nextafter(coder.low, infinity))});
  };
  const Histogram all =
      count_bins(Measure::joint, a, b, {one_bin(first), one_bin(second), options.mask}, context);
  return all.entries.empty() ? 0 : static_cast<std::int64_t>(all.entries[0].count);
}

double entropy(const ConstArrayView& image, const EntropyOptions& options, const Context& context) {
  return measure_whole(Measure::entropy, image, std::nullopt, options, context).value;
}

double joint_entropy(const ConstArrayView& a, const ConstArrayView& b, const EntropyOptions& options,
                     const Context& context) {
  return measure_whole(Measure::joint, a, b, options, context).value;
}

double conditional_entropy(const ConstArrayView& a, const ConstArrayView& b, const EntropyOptions& options,
                           const Context& context) {
  return measure_whole(Measure::conditional, a, b, options, context).value;
}

double mutual_information(const ConstArrayView& a, const ConstArrayView& b, const EntropyOptions& options,
                          const Context& context) {
  return measure_whole(options.normalized ? Measure::normalized : Measure::mutual, a, b, options, context)
      .value;
}

}  // namespace twinkern
