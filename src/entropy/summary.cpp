/// What automatic bins depend on, in a form that can be found piece by piece and merged.
#include <algorithm>
#include <mutex>

#include "entropy/inputs.hpp"
#include "entropy/sweeps.hpp"
#include "entropy/tails.hpp"

namespace twinkern {
namespace jobs::entropy {
namespace {

void note_distinct(std::vector<std::uint64_t>& keys, std::uint64_t key) {
  const auto place = std::ranges::lower_bound(keys, key);
  if (place == keys.end() || *place != key) keys.insert(place, key);
}

/// On the host. It stops listing values once there are more than `most`.
void add_distinct(Executor& executor, const Survey& survey, const Box& box, Index most,
                  std::vector<std::uint64_t>& all) {
  std::mutex mutex;
  parallel_for(executor, box.size(), 1 << 18, [&](Index begin, Index end) {
    std::unique_lock lock(mutex);
    std::vector<std::uint64_t> keys = all;
    lock.unlock();
    cpu::for_each_line(box, begin, end, [&](Index z, Index y, Index first, Index last) {
      for (Index x = first; x < last && std::ssize(keys) <= most; ++x) {
        const Index at = survey.input.strides.offset(z, y, x);
        const double value = survey.input.value(at);
        if (!survey.mask.admits(z, y, x) || !(value >= survey.low && value <= survey.high)) continue;
        note_distinct(
            keys, is_integer(survey.input.dtype) ? survey.input.integer_key(at) : ordered_key(value + 0.0));
      }
    });
    lock.lock();
    for (const std::uint64_t key : keys) note_distinct(all, key);
  });
}

}  // namespace

ValueSummary summarise(const char* operation, const ConstArrayView& input, const ConstArrayView& mask,
                       const Bins& asked, Index most_distinct, Context context) {
  context.device = Device::cpu;
  Executor executor(operation, context, {}, Executor::Role::helper);
  const Executor::Stage preparing(executor);
  ValueSummary summary;
  // Later rounds keep what the first found, and only go on with the search for the tails.
  const bool is_first_round = !asked.whole || asked.whole->is_complete();
  if (!is_first_round) {
    summary = *asked.whole;
    take_digit(summary.tails);
  } else if (asked.rule == Bins::Rule::automatic && !asked.range) {
    summary.tails = start_search(input.dtype, 16);
  }
  if (input.size() == 0) return summary;
  const Coder coder = bounded_coder(asked, input.dtype);
  for_each_piece(executor, {input, mask}, INT64_MAX, [&](const std::vector<ConstArrayView>& pieces) {
    if (summary.tails.unknown_bits > 0) count_digits(executor, pieces[0], pieces[1], summary.tails);
    if (!is_first_round) return;
    for_each_source(pieces[0], pieces[1], [&](const Box& box, const Source& values, const Source& admitted) {
      const Survey survey{values, admitted, coder.bounded, coder.low, coder.high};
      Maxima<4> found{};
      run_survey(executor, box, survey, &found);
      const auto& keys = found.keys;
      summary.merge({~keys[Survey::not_least], keys[Survey::greatest], keys[Survey::fractional] != 0, {}});
      if (most_distinct > 0) add_distinct(executor, survey, box, most_distinct, summary.distinct);
    });
  });
  return summary;
}

void summarise_whole(const char* operation, const ConstArrayView& input, const ConstArrayView& mask,
                     Bins& bins, Index few, const Context& context) {
  if (bins.whole || !depends_on_values(bins, input.dtype, few)) return;
  for (bool is_settled = false; !is_settled;) {
    ValueSummary whole = summarise(operation, input, mask, bins, few, context);
    is_settled = whole.is_complete() || !are_equal(whole, few);
    bins.whole = std::move(whole);
  }
}

}  // namespace jobs::entropy

void ValueSummary::merge(const ValueSummary& other) {
  least = min(least, other.least);
  greatest = max(greatest, other.greatest);
  fractional = fractional || other.fractional;
  tails.merge(other.tails);
  for (const std::uint64_t key : other.distinct) {
    if (std::ssize(distinct) <= jobs::entropy::most_few_bins) jobs::entropy::note_distinct(distinct, key);
  }
}

ValueSummary summarise_values(const ConstArrayView& image, const std::optional<ConstArrayView>& mask,
                              const Bins& bins, const Context& context) {
  const char* operation = "summarise_values";
  check_real(operation, "image", image);
  if (mask) {
    check_real(operation, "mask", *mask);
    check_same_shape(operation, "image", image.shape, "mask", mask->shape);
  }
  jobs::entropy::check_bins(operation, bins);
  return jobs::entropy::summarise(operation, image, mask.value_or(ConstArrayView()), bins,
                                  jobs::entropy::most_few_bins, context);
}

}  // namespace twinkern
