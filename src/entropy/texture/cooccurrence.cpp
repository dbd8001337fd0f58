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
  for (Index sum = 0; sum < 2 * levels - 1; ++sum) of_sum.push_back(Moments{sum, sum * sum});
  for (Index k = 0; k < levels; ++k)
    of_difference.push_back(Moments{k * k, fixed_point(1 / static_cast<double>(1 + k * k))});
  of_sum.push_back(Moments{});
  of_difference.push_back(Moments{});
  // A count c of the triangle is twice c in the whole matrix or, on the diagonal, once 2 c.
  for (Index c = 0; c < points; ++c) {
    joint_steps.push_back(Moments{2 * steps[c], 2 * (2 * c + 1)});
    diagonal_steps.push_back(Moments{terms[2 * c + 2] - terms[2 * c], 4 * (2 * c + 1)});
  }
}

Cooccurrence::Cooccurrence(const GlcmTables& tables)
    : tables_(tables),
      joint_(tables.needs_joint ? tables.levels * (tables.levels + 1) / 2 + 1 : 0),
      marginal_(tables.levels + 1),
      by_sum_(tables.of_sum.size()),
      by_difference_(tables.of_difference.size()) {}

void Cooccurrence::take_pairs(const std::vector<std::uint32_t>& labels, const Box& strides, const Box& step,
                              const std::vector<Run>& runs) {
  const Index size = std::ssize(labels), offset = strides.offset(step.z, step.y, step.x);
  pairs_.resize(size);
  const auto levels = static_cast<std::uint32_t>(tables_.levels);
  const auto narrow = [](std::uint32_t bin) { return static_cast<std::uint16_t>(bin); };
  const std::uint32_t* label = labels.data();
  Pair* pairs = pairs_.data();
  for (Index at = max<Index>(0, -offset), end = min(size, size - offset); at < end; ++at) {
    const std::uint32_t high = max(label[at], label[at + offset]), row = high * (high + 1) / 2;
    const std::uint32_t low = min(label[at], label[at + offset]);
    pairs[at] = high < levels
                    ? Pair{row + low, narrow(low), narrow(high), narrow(low + high), narrow(high - low)}
                    : Pair{row, narrow(levels), narrow(levels), narrow(2 * levels - 1), narrow(levels)};
  }
  strides_ = strides;
  moves_.clear();
  window_pairs_ = 0;
  for (const Run& run : runs) {
    const Index first = strides.offset(run.z, run.y, run.x);
    moves_.push_back({first, first + run.length * strides.z});
    window_pairs_ += run.length;
  }
}

/// Over all the window's pairs, with those that do not count in bins of their own. It holds its own pointers,
/// which no store to a histogram can then alias.
template <bool NeedsAll>
class Cooccurrence::Sums {
 public:
  TWINKERN_SHARED explicit Sums(Cooccurrence& matrix)
      : tables_(matrix.tables_),
        steps_(tables_.steps.data()),
        of_sum_(tables_.of_sum.data()),
        of_difference_(tables_.of_difference.data()),
        joint_counts_(NeedsAll || tables_.needs_joint ? matrix.joint_.data() : nullptr),
        marginal_counts_(NeedsAll || tables_.needs_marginal ? matrix.marginal_.data() : nullptr),
        sum_counts_(NeedsAll || tables_.needs_sums ? matrix.by_sum_.data() : nullptr),
        difference_counts_(matrix.by_difference_.data()) {}

  template <int Sign>
  TWINKERN_SHARED void count(const Pair& pair) {
    const Index sum = pair.sum, difference = pair.difference;
    // The lesser of the bin's counts before and after.
    const auto change = [](std::uint32_t& bin) TWINKERN_INLINED { return Index{Sign > 0 ? bin++ : --bin}; };
    if (NeedsAll || joint_counts_ != nullptr)
      joint_ += Sign * (difference == 0 ? diagonal_steps_ : joint_steps_)[change(joint_counts_[pair.joint])];
    if (NeedsAll || marginal_counts_ != nullptr) {
      marginal_ += Sign * steps_[change(marginal_counts_[pair.low])];
      marginal_ += Sign * steps_[change(marginal_counts_[pair.high])];
    }
    if (NeedsAll || sum_counts_ != nullptr) by_sum_ += Sign * steps_[change(sum_counts_[sum])];
    // This histogram also tells how many pairs do not count.
    by_difference_ += Sign * steps_[change(difference_counts_[difference])];
    sums_ += Sign * of_sum_[sum];
    differences_ += Sign * of_difference_[difference];
  }

  TWINKERN_SHARED void add_features(Index window_pairs, FeatureSums& to) const {
    using enum GlcmFeature;
    const Index missing = difference_counts_[tables_.levels], pairs = window_pairs - missing;
    if (pairs == 0) return;
    ++to.directions;
    const auto add = [&](GlcmFeature feature, double value) { to.of[static_cast<int>(feature)] += value; };
    const auto real = [](Index value) { return static_cast<double>(value); };
    // The variances of i + j and of i - j, times the square of the number of pairs.
    const Index along = pairs * sums_[1] - sums_[0] * sums_[0], across = pairs * differences_[0];
    if (along + across == 0) {
      for (const GlcmFeature feature : {joint_energy, inverse_difference_moment, correlation})
        add(feature, 1);
      return;
    }
    const Index* terms = tables_.terms.data();
    const double per_pair = 1 / real(pairs), unit = per_pair / real(one);
    add(correlation, real(along - across) / real(along + across));
    add(contrast, real(differences_[0]) * per_pair);
    add(inverse_difference_moment, real(differences_[1]) * unit);
    add(difference_entropy, real(terms[pairs] + terms[missing] - by_difference_) * unit);
    add(sum_entropy, real(terms[pairs] + terms[missing] - by_sum_) * unit);
    add(joint_energy, real(joint_[1] - 2 * missing * missing) * per_pair * per_pair / 4);
    const Index joint = terms[2 * pairs] - (joint_[0] - 2 * terms[missing]);
    add(GlcmFeature::joint_entropy, real(joint) * unit / 2);
    if (!NeedsAll && marginal_counts_ == nullptr) return;
    const Index marginal = terms[2 * pairs] - (marginal_ - terms[2 * missing]);
    const double mutual = real(max<Index>(2 * marginal - joint, 0));
    add(imc1, -mutual / real(marginal));
    add(imc2, square_root(1 - decay(mutual * unit)));
  }

 private:
  using Moments = GlcmTables::Moments;

  const GlcmTables& tables_;
  const Index* steps_;
  const Moments *of_sum_, *of_difference_;
  const Moments *joint_steps_ = tables_.joint_steps.data(), *diagonal_steps_ = tables_.diagonal_steps.data();
  std::uint32_t *joint_counts_, *marginal_counts_, *sum_counts_, *difference_counts_;
  Index marginal_ = 0, by_sum_ = 0, by_difference_ = 0;
  Moments joint_{}, sums_{}, differences_{};
};

template <bool NeedsAll>
void Cooccurrence::slide_with(const Segment& segment, FeatureSums* out) {
  cpu::with_instruction_set(tables_.instruction_set, [&]() TWINKERN_INLINED {
    const Pair* corner = pairs_.data() + strides_.offset(segment.z, segment.y, segment.x);
    const std::span<const Move> moves = moves_;
    const Index step = strides_.z;
    Sums<NeedsAll> sums(*this);
    for (const Move move : moves) {
      for (Index at = move.leave; at < move.enter; at += step) sums.template count<1>(corner[at]);
    }
    for (Index z = 0;; corner += step) {
      sums.add_features(window_pairs_, out[z]);
      if (++z == segment.length) break;
      for (const Move move : moves) {
        sums.template count<-1>(corner[move.leave]);
        sums.template count<1>(corner[move.enter]);
      }
    }
    for (const Move move : moves) {
      for (Index at = move.leave; at < move.enter; at += step) sums.template count<-1>(corner[at]);
    }
  });
}

void Cooccurrence::slide(const Segment& segment, FeatureSums* sums) {
  if (tables_.needs_marginal && tables_.needs_sums) return slide_with<true>(segment, sums);
  slide_with<false>(segment, sums);
}

}  // namespace twinkern::jobs::entropy
