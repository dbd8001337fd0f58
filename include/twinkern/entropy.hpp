/// Shannon entropy of whole arrays, and float32 maps of it over a sliding window. See docs/entropy.md.
#pragma once

#include <array>
#include <optional>
#include <utility>
#include <variant>

#include "twinkern/array.hpp"

namespace twinkern {

/// The neighbourhood of a point, centred at size / 2 on each axis. At most three axes may be wider than 1.
struct Window {
  /// The same width on every axis of an image that has at most three.
  Window(std::int64_t width) : form(width) {}
  /// A width per axis.
  Window(Shape widths) : form(std::move(widths)) {}
  template <class Allocator>
  Window(const std::vector<std::int64_t, Allocator>& widths) : form(Shape(widths.begin(), widths.end())) {}
  /// The points of a footprint that are neither zero nor NaN. It has the image's rank and one weight.
  Window(ConstArrayView footprint) : form(std::move(footprint)) {}

  std::variant<std::int64_t, Shape, ConstArrayView> form;
};

enum class Border {
  crop,       ///< Points outside the image are not counted.
  symmetric,  ///< The image is mirrored, its edge points repeated.
  wrap,       ///< The image is periodic.
};

/// The search for the 0.5 and 99.5 percentiles, which finds their keys a digit at a time.
struct TWINKERN_API TailSearch {
  int unknown_bits = 0, digit_bits = 0;
  bool has_ranks = false;
  std::array<std::uint64_t, 2> prefixes{}, ranks{};
  std::vector<std::uint64_t> counts;  ///< Of each next digit.

  bool is_in_last_round() const { return unknown_bits <= digit_bits; }
  void merge(const TailSearch& other);
};

/// What automatic bins depend on. Values are held as keys: unsigned integers that sort as the values do.
struct TWINKERN_API ValueSummary {
  std::uint64_t least = UINT64_MAX, greatest = 0;
  bool fractional = false;
  std::vector<std::uint64_t> distinct;  ///< Sorted. Beyond a thousand, only some of them.
  TailSearch tails;

  /// If not, summarise the parts again with this as `Bins::whole`. It takes at most four rounds.
  bool is_complete() const { return tails.is_in_last_round(); }
  void merge(const ValueSummary& other);
};

/// How one input's values become bins.
struct Bins {
  enum class Rule {
    automatic,
    distinct,  ///< A bin for each value.
    equal,     ///< `count` bins with numpy.histogram's edges.
    listed,    ///< Between `edges`. Each bin holds its lower edge, and the last its upper one too.
  };

  Rule rule = Rule::automatic;
  std::int64_t count = 0;
  /// Values outside are not counted. If empty, the finite, unmasked values set it.
  std::optional<std::pair<double, double>> range;
  /// If the input is a part of a larger array, the merged summaries of all its parts. Bins are settled over
  /// that.
  std::optional<ValueSummary> whole;
  /// Increasing. In BinsUsed they are also those of up to 65,536 equal bins, and give the same map again.
  std::vector<double> edges;

  static Bins distinct() { return {Rule::distinct, 0, {}, {}}; }
  static Bins equal(std::int64_t count) { return {Rule::equal, count, {}, {}}; }
  static Bins listed(std::vector<double> edges) { return {Rule::listed, 0, {}, {}, std::move(edges)}; }
};

struct EntropyOptions {
  Bins bins;                           ///< Of the first input.
  std::optional<Bins> second_bins;     ///< Of the second input, if they differ.
  std::optional<ConstArrayView> mask;  ///< Points where it is zero or NaN are not counted, but get a result.
  Border border = Border::crop;
  double base = 2;
  bool normalized = false;  ///< Mutual information only: 2 I(a; b) / (H(a) + H(b)), and 0 where both are 0.
  Shape whole_shape;        ///< Of the larger array, if the inputs are parts of one.
  /// For `count_bins`, in place of `whole_shape`: the sum of `count_points` over the parts.
  std::optional<std::int64_t> whole_points;
};

/// For an array that is mapped in parts, each with a halo. See ValueSummary::is_complete.
TWINKERN_API ValueSummary summarise_values(const ConstArrayView& image,
                                           const std::optional<ConstArrayView>& mask = {},
                                           const Bins& bins = {}, const Context& context = {});

/// The bins that a call settled on. The end bins of automatic ones reach past `range`, to take in the tails.
struct BinsUsed {
  Bins first;
  std::optional<Bins> second;
};

TWINKERN_API BinsUsed local_entropy(const ConstArrayView& image, const Window& window, const Output& out,
                                    const EntropyOptions& options = {}, const Context& context = {});

/// H(a, b). In the two-input measures a point counts only if it counts in both inputs.
TWINKERN_API BinsUsed local_joint_entropy(const ConstArrayView& a, const ConstArrayView& b,
                                          const Window& window, const Output& out,
                                          const EntropyOptions& options = {}, const Context& context = {});

/// H(a | b) = H(a, b) - H(b).
TWINKERN_API BinsUsed local_conditional_entropy(const ConstArrayView& a, const ConstArrayView& b,
                                                const Window& window, const Output& out,
                                                const EntropyOptions& options = {},
                                                const Context& context = {});

/// I(a; b) = H(a) + H(b) - H(a, b).
TWINKERN_API BinsUsed local_mutual_information(const ConstArrayView& a, const ConstArrayView& b,
                                               const Window& window, const Output& out,
                                               const EntropyOptions& options = {},
                                               const Context& context = {});

enum class Measure { entropy, joint, conditional, mutual, normalized };

/// The counts of the bins, or pairs of bins, that occur.
struct TWINKERN_API Histogram {
  /// An equal or listed bin is known by its number, and a distinct one by a key that has its value's order.
  struct Entry {
    std::uint64_t first, second, count;
  };

  std::vector<Entry> entries;  ///< Sorted.
  BinsUsed bins;

  /// Adds the counts of another part of the same arrays.
  void merge(const Histogram& other);
  double measure(Measure measure, double base = 2) const;
};

/// Counts with the bins that `measure` would choose. `b` is empty for Measure::entropy alone.
TWINKERN_API Histogram count_bins(Measure measure, const ConstArrayView& a,
                                  const std::optional<ConstArrayView>& b, const EntropyOptions& options = {},
                                  const Context& context = {});

/// The number of points that count in both inputs. The automatic bins of `count_bins` depend on it.
TWINKERN_API std::int64_t count_points(const ConstArrayView& a, const ConstArrayView& b,
                                       const EntropyOptions& options = {}, const Context& context = {});

struct WholeMeasure {
  double value = 0;
  BinsUsed bins;
};

/// What `count_bins(...).measure(...)` gives, but quicker, since the counts stay on their device.
TWINKERN_API WholeMeasure measure_whole(Measure measure, const ConstArrayView& a,
                                        const std::optional<ConstArrayView>& b,
                                        const EntropyOptions& options = {}, const Context& context = {});

/// The measures of whole arrays, for which `border` has no meaning.
TWINKERN_API double entropy(const ConstArrayView& image, const EntropyOptions& options = {},
                            const Context& context = {});
TWINKERN_API double joint_entropy(const ConstArrayView& a, const ConstArrayView& b,
                                  const EntropyOptions& options = {}, const Context& context = {});
TWINKERN_API double conditional_entropy(const ConstArrayView& a, const ConstArrayView& b,
                                        const EntropyOptions& options = {}, const Context& context = {});
TWINKERN_API double mutual_information(const ConstArrayView& a, const ConstArrayView& b,
                                       const EntropyOptions& options = {}, const Context& context = {});

/// Labels 2D vectors by equal angles and 3D vectors by equal-area patches of the sphere. Components lie on
/// the last axis. Labels are float32, and NaN where a vector is zero or not finite.
TWINKERN_API void direction_bins(const ConstArrayView& vectors, const Output& out, std::int64_t bins = 360,
                                 const Context& context = {});

namespace infer {

TWINKERN_API ArraySpec local_entropy(const ConstArrayView& image, const Window& window,
                                     const EntropyOptions& options = {});
TWINKERN_API ArraySpec local_joint_entropy(const ConstArrayView& a, const ConstArrayView& b,
                                           const Window& window, const EntropyOptions& options = {});
TWINKERN_API ArraySpec local_conditional_entropy(const ConstArrayView& a, const ConstArrayView& b,
                                                 const Window& window, const EntropyOptions& options = {});
TWINKERN_API ArraySpec local_mutual_information(const ConstArrayView& a, const ConstArrayView& b,
                                                const Window& window, const EntropyOptions& options = {});
TWINKERN_API ArraySpec direction_bins(const ConstArrayView& vectors, std::int64_t bins = 360);

}  // namespace infer
}  // namespace twinkern
