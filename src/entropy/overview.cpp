#include "entropy/overview.hpp"

#include <algorithm>
#include <bitset>

#include "entropy/bins.hpp"
#include "entropy/cpu/lines.hpp"

namespace twinkern::jobs::entropy {
namespace {

/// Limited because a single GPU block selects each percentile.
constexpr Index most_sifted = 1 << 30;

void sift_on_cpu(Executor& executor, const Sieve& sieve) {
  Sifted& found = *sieve.found;
  const std::uint64_t none = ordered_key(infinity);
  std::vector<std::uint64_t> keys;
  std::bitset<1 << Sieve::hash_bits> seen;
  for (int i = 0; i < sieve.samples; ++i) {
    const std::uint64_t key = sieve.sample(0, i);
    if (key == none) continue;
    keys.push_back(key);
    seen[Sieve::hash(key)] = true;
  }
  found = {.bounds = {none, none}, .distinct = seen.count()};
  const int rank = Sieve::rank_of_bound(static_cast<int>(keys.size()));
  for (int end = 0; end < 2 && rank < std::ssize(keys); ++end) {
    const auto bound = end == 0 ? keys.begin() + rank : keys.end() - 1 - rank;
    std::nth_element(keys.begin(), bound, keys.end());
    found.bounds[end] = Sieve::key(end, from_ordered_key(*bound));
  }
  keep_tails_on_cpu(executor, sieve);
  for (int end = 0; end < 2; ++end) {
    const Index wanted = sieve.rank_of_percentile(found, end);
    std::uint64_t* first = sieve.keys + end * sieve.room;
    if (wanted < 0) continue;
    std::nth_element(first, first + wanted, first + found.counts[Sifted::kept + end]);
    found.percentiles[end] = first[wanted];
  }
}

std::optional<Overview> overview_of(const Sieve& sieve, const Sifted& sifted) {
  const auto& counts = sifted.counts;
  double extremes[2], ends[2];
  bool has_ends = true;
  for (int end = 0; end < 2; ++end) {
    const std::uint64_t bound = sifted.bounds[end], kept = counts[Sifted::kept + end];
    const std::uint64_t rank = counts[Sifted::finite] / values_per_tail_value;
    const bool was_selected = sieve.rank_of_percentile(sifted, end) >= 0;
    extremes[end] = Sieve::value(end, min(~sifted.not_extremes[end], bound));
    ends[end] = Sieve::value(end, was_selected ? sifted.percentiles[end] : bound);
    has_ends = has_ends && (was_selected || (rank >= kept && rank < kept + counts[Sifted::ties + end]));
  }
  const DType dtype = sieve.input.dtype;
  if (counts[Sifted::finite] == 0 || rounds_integers(dtype, {extremes[0], extremes[1]})) return {};
  const auto between = [&](const double(&pair)[2]) {
    return Findings{key_of_value(pair[0], dtype),   key_of_value(pair[1], dtype), pair[0], pair[1],
                    counts[Sifted::fractional] > 0, counts[Sifted::infinite] > 0};
  };
  Overview overview{.all = between(extremes), .distinct = static_cast<Index>(sifted.distinct)};
  if (has_ends) overview.ends = between(ends);
  if (counts[Sifted::not_a_number] + counts[Sifted::infinite] == 0) overview.points = counts[Sifted::finite];
  return overview;
}

/// A sieve whose `keys` and `found` are not yet set. Empty if the input is too large or not one box.
std::optional<Sieve> sieve_for(const ConstArrayView& input, const ConstArrayView& mask) {
  const Index size = input.size();
  if (size > most_sifted) return {};
  Sieve sieve{.samples = static_cast<int>(min(size, std::clamp<Index>(size / 32, 256, Sieve::most_samples)))};
  sieve.room = 5 * size * (Sieve::rank_of_bound(sieve.samples) + 1) / (2 * Index{sieve.samples});
  for_each_source(input, mask, [&](const Box& box, const Source& values, const Source& admitted) {
    sieve.box = box;
    sieve.input = values;
    sieve.mask = admitted;
  });
  return sieve.box.size() == size ? std::optional(sieve) : std::nullopt;
}

}  // namespace

std::array<std::optional<Overview>, 2> look_over(Executor& executor, std::span<const ConstArrayView> inputs,
                                                 const ConstArrayView& mask, const Bins (&bins)[2],
                                                 std::optional<Index> few, bool ordered) {
  std::vector<Sieve> sieves;
  std::vector<int> sifted, surveyed;
  for (int i = 0; i < std::ssize(inputs) && !executor.capturing(); ++i) {
    const DType dtype = inputs[i].dtype;
    if (bins[i].range || bins[i].whole || bins[i].rule == Bins::Rule::listed) continue;
    const bool has_few_values =
        is_integer(dtype) && few && (*few == 0 || (size_of(dtype) == 1 && *few > 255));
    if (bins[i].rule == Bins::Rule::automatic && !has_few_values) {
      if (const auto sieve = sieve_for(inputs[i], mask)) {
        sieves.push_back(*sieve);
        sifted.push_back(i);
      }
    } else if (executor.on_gpu() && (bins[i].rule == Bins::Rule::equal || ordered || size_of(dtype) > 2)) {
      surveyed.push_back(i);
    }
  }
  std::array<std::optional<Overview>, 2> overviews;
  if (sifted.empty() && surveyed.empty()) return overviews;

  struct Found {
    Sifted sifted[2];
    Maxima<4> surveyed[2];
  };
  const Index room = sieves.empty() ? 0 : sieves[0].room;
  const auto memory =
      executor.scratch<std::uint64_t>(Index{sizeof(Found) / 8} + 2 * room * std::ssize(sieves));
  auto* there = reinterpret_cast<Found*>(memory.get());
  if (!surveyed.empty()) executor.fill_bytes(there, 1, 0);
  for (const int i : surveyed) survey(executor, inputs[i], mask, {}, there->surveyed + i);
  for (int k = 0; k < std::ssize(sieves); ++k) {
    sieves[k].keys = reinterpret_cast<std::uint64_t*>(there + 1) + 2 * room * k;
    sieves[k].found = there->sifted + k;
  }
  on_device(
      executor,
      [&](auto& e) {
        for (const Sieve& sieve : sieves) sift_on_cpu(e, sieve);
      },
      [&](auto& e) { sift_on_gpu(e, sieves); });
  const Found found = executor.download(there);
  for (const int i : surveyed) overviews[i] = Overview{findings_from(found.surveyed[i], inputs[i].dtype)};
  for (int k = 0; k < std::ssize(sieves); ++k) overviews[sifted[k]] = overview_of(sieves[k], found.sifted[k]);
  return overviews;
}

}  // namespace twinkern::jobs::entropy
