#include "entropy/texture/cooccurrence.hpp"

#include <algorithm>

namespace twinkern::jobs::entropy {
namespace {

/// Twice the bits of the entropy maps, since imc2 is the square root of a difference of entropies.
constexpr Index one = Index{1} << 38;

Index fixed_point(double value) { return static_cast<Index>(fma(value, static_cast<double>(one), 0.5)); }

}  // namespace

GlcmTables::GlcmTables(int levels, int points, std::span<const GlcmFeature> features,
                       InstructionSet instruction_set)
    : levels(levels), instruction_set(instruction_set) {
  using enum GlcmFeature;
  for (const GlcmFeature feature : features) {
    needs_marginal |= feature == imc1 || feature == imc2;
    needs_joint |= needs_marginal || feature == joint_entropy || feature == joint_energy;
    needs_sums |= feature == sum_entropy;
  }
  for (int count = 0; count <= 2 * points + 2; ++count)
    terms.push_back(count < 2 ? 0 : fixed_point(count * binary_logarithm(count)));
  for (std::size_t count = 1; count < terms.size(); ++count) steps.push_back(terms[count] - terms[count - 1]);
  for (Index sum = 0; sum < 2 * levels - 1; ++sum) of_sum.push_back({sum, sum * sum});
  for (Index k = 0; k < levels; ++k)
    of_difference.push_back({k * k, fixed_point(1 / static_cast<double>(1 + k * k))});
  of_sum.push_back({});
  of_difference.push_back({});
}

/// Over all the window's pairs, with those that do not count in bins of their own.
struct Cooccurrence::Sums {
  Index joint = 0, marginal = 0, by_sum = 0, by_difference = 0;  ///< Of c log2 c.
  Index energy = 0;                                              ///< Of c^2, twice on the diagonal.
  Index sums = 0, squared_sums = 0, squared_differences = 0, inverse_differences = 0;
};

Cooccurrence::Cooccurrence(const GlcmTables& tables)
    : tables_(tables),
      joint_(tables.needs_joint ? tables.levels * (tables.levels + 1) / 2 + 1 : 0),
      marginal_(tables.levels + 1),
      by_sum_(tables.of_sum.size()),
      by_difference_(tables.of_difference.size()) {}

Cooccurrence::Pair Cooccurrence::pair_of(std::uint32_t a, std::uint32_t b) const {
  const auto levels = static_cast<std::uint32_t>(tables_.levels);
  const auto narrow = [](std::uint32_t bin) { return static_cast<std::uint16_t>(bin); };
  const std::uint32_t low = min(a, b), high = max(a, b), row = high * (high + 1) / 2;
  if (high == levels) return {row, narrow(levels), narrow(levels), narrow(2 * levels - 1), narrow(levels)};
  return {row + low, narrow(low), narrow(high), narrow(low + high), narrow(high - low)};
}

void Cooccurrence::take_pairs(const std::vector<std::uint32_t>& labels, const Box& strides, const Box& step,
                              const std::vector<Run>& runs) {
  const Index size = std::ssize(labels), offset = strides.offset(step.z, step.y, step.x);
  pairs_.resize(size);
  for (Index at = max<Index>(0, -offset); at < min(size, size - offset); ++at)
    pairs_[at] = pair_of(labels[at], labels[at + offset]);
  strides_ = strides;
  moves_.clear();
  window_pairs_ = 0;
  for (const Run& run : runs) {
    const Index first = strides.offset(run.z, run.y, run.x);
    moves_.push_back({first, first + run.length * strides.z});
    window_pairs_ += run.length;
  }
}

template <int Sign>
TWINKERN_SHARED void Cooccurrence::count(const Pair& pair, Sums& sums) {
  const Pair own = pair;
  const Index* steps = tables_.steps.data();
  // The lesser of the bin's counts before and after.
  const auto change = [](std::uint32_t& bin) TWINKERN_INLINED { return Index{Sign > 0 ? bin++ : --bin}; };
  if (tables_.needs_joint) {
    const Index lesser = change(joint_[own.joint]);
    sums.joint += Sign * steps[lesser];
    sums.energy += Sign * ((2 * lesser + 1) << (own.difference == 0 ? 1 : 0));
  }
  if (tables_.needs_marginal) {
    sums.marginal += Sign * steps[change(marginal_[own.low])];
    sums.marginal += Sign * steps[change(marginal_[own.high])];
  }
  if (tables_.needs_sums) sums.by_sum += Sign * steps[change(by_sum_[own.sum])];
  // This histogram also counts the pairs on the diagonal, and those that do not count.
  sums.by_difference += Sign * steps[change(by_difference_[own.difference])];
  sums.sums += Sign * tables_.of_sum[own.sum].first;
  sums.squared_sums += Sign * tables_.of_sum[own.sum].second;
  sums.squared_differences += Sign * tables_.of_difference[own.difference].first;
  sums.inverse_differences += Sign * tables_.of_difference[own.difference].second;
}

TWINKERN_SHARED void Cooccurrence::add_features(const Sums& sums, FeatureSums& to) const {
  using enum GlcmFeature;
  const Index missing = by_difference_.back(), pairs = window_pairs_ - missing;
  if (pairs == 0) return;
  ++to.directions;
  const auto add = [&](GlcmFeature feature, double value) { to.of[static_cast<int>(feature)] += value; };
  const auto real = [](Index value) { return static_cast<double>(value); };
  // The variances of i + j and of i - j, times the square of the number of pairs.
  const Index along = pairs * sums.squared_sums - sums.sums * sums.sums,
              across = pairs * sums.squared_differences;
  if (along + across == 0) {
    for (const GlcmFeature feature : {joint_energy, inverse_difference_moment, correlation}) add(feature, 1);
    return;
  }
  const Index* terms = tables_.terms.data();
  const double per_pair = 1 / real(pairs), unit = per_pair / real(one);
  add(correlation, real(along - across) / real(along + across));
  add(contrast, real(sums.squared_differences) * per_pair);
  add(inverse_difference_moment, real(sums.inverse_differences) * unit);
  add(difference_entropy, real(terms[pairs] + terms[missing] - sums.by_difference) * unit);
  add(sum_entropy, real(terms[pairs] + terms[missing] - sums.by_sum) * unit);
  add(joint_energy, real(sums.energy - missing * missing) * per_pair * per_pair / 2);
  // A count c of the triangle is twice c in the whole matrix or, on the diagonal, once 2 c.
  const Index joint = terms[2 * pairs] - 2 * (sums.joint - terms[missing] + by_difference_[0] * one);
  add(joint_entropy, real(joint) * unit / 2);
  if (!tables_.needs_marginal) return;
  const Index marginal = terms[2 * pairs] - (sums.marginal - terms[2 * missing]);
  const double mutual = real(max<Index>(2 * marginal - joint, 0));
  add(imc1, -mutual / real(marginal));
  add(imc2, square_root(1 - decay(mutual * unit)));
}

void Cooccurrence::slide(const Segment& segment, FeatureSums* out) {
  cpu::with_instruction_set(tables_.instruction_set, [&]() TWINKERN_INLINED {
    const Pair* corner = pairs_.data() + strides_.offset(segment.z, segment.y, segment.x);
    Sums sums;
    for (const Move& move : moves_) {
      for (Index at = move.leave; at < move.enter; at += strides_.z) count<1>(corner[at], sums);
    }
    for (Index z = 0;; corner += strides_.z) {
      add_features(sums, out[z]);
      if (++z == segment.length) break;
      for (const Move& move : moves_) {
        count<-1>(corner[move.leave], sums);
        count<1>(corner[move.enter], sums);
      }
    }
    for (const Move& move : moves_) {
      for (Index at = move.leave; at < move.enter; at += strides_.z) count<-1>(corner[at], sums);
    }
  });
}

}  // namespace twinkern::jobs::entropy
