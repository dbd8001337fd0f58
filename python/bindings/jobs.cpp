/// Entropy, rows and GEMV. Enumerations cross as their positions in the C++ headers.
#include "casters.hpp"
#include "twinkern/twinkern.hpp"

namespace twinkern::python {
namespace {

using SummaryTuple = std::tuple<std::uint64_t, std::uint64_t, bool, std::vector<std::uint64_t>>;
/// The rule, the count, the range, and the summaries of the parts of a whole array.
using BinsTuple =
    std::tuple<int, std::int64_t, std::optional<std::pair<double, double>>, std::vector<SummaryTuple>>;

ValueSummary merged(const std::vector<SummaryTuple>& parts) {
  ValueSummary whole;
  for (const auto& [least, greatest, fractional, distinct] : parts)
    whole.merge({least, greatest, fractional, distinct});
  return whole;
}

SummaryTuple to_tuple(const ValueSummary& summary) {
  return {summary.least, summary.greatest, summary.fractional, summary.distinct};
}

Bins from_tuple(const BinsTuple& bins) {
  const auto& [rule, count, range, parts] = bins;
  return {static_cast<Bins::Rule>(rule), count, range,
          parts.empty() ? std::nullopt : std::optional(merged(parts))};
}
BinsTuple to_tuple(const Bins& bins) { return {static_cast<int>(bins.rule), bins.count, bins.range, {}}; }

/// `measure` counts: joint, conditional, mutual, normalized. The window is a width, widths or a footprint.
std::vector<BinsTuple> entropy(int measure, View a, MaybeView b, const Shape& widths, bool same_width,
                               MaybeView footprint, const Target& out, const BinsTuple& first,
                               const BinsTuple& second, MaybeView mask, int border, double base,
                               const Shape& whole_shape, const Context& context) {
  const Window window = footprint ? Window(*footprint) : same_width ? Window(widths.at(0)) : Window(widths);
  const EntropyOptions options{from_tuple(first), from_tuple(second), mask, static_cast<Border>(border), base,
                               measure == 3,      whole_shape};
  if (!b) return {to_tuple(local_entropy(a, window, out.output.value(), options, context).first)};
  auto* function = measure == 0   ? local_joint_entropy
                   : measure == 1 ? local_conditional_entropy
                                  : local_mutual_information;
  const BinsUsed used = function(a, *b, window, out.output.value(), options, context);
  return {to_tuple(used.first), to_tuple(used.second.value())};
}

template <auto Function>
void reduction(View x, const Target& out, int axis, bool skipna, double ddof, const Context& context) {
  Function(x, out.output.value(), {axis, skipna, ddof}, context);
}

}  // namespace

void bind_jobs(nb::module_& module) {
  define(module, "entropy", entropy);
  define(
      module, "summarise_values",
      +[](View image, MaybeView mask, const BinsTuple& bins, const Context& context) {
        return to_tuple(summarise_values(image, mask, from_tuple(bins), context));
      });
  define(
      module, "merge_summaries",
      +[](const std::vector<SummaryTuple>& parts) { return to_tuple(merged(parts)); });
  define(
      module, "direction_bins",
      +[](View vectors, const Target& out, std::int64_t bins, const Context& context) {
        direction_bins(vectors, out.output.value(), bins, context);
      });
  define(module, "sum", reduction<sum>);
  define(module, "mean", reduction<mean>);
  define(module, "var", reduction<var>);
  define(module, "std", reduction<stddev>);
  define(module, "min", reduction<min>);
  define(module, "max", reduction<max>);
  define(
      module, "remove_dc",
      +[](View x, const Target& out, const Target& means, int axis, bool skipna, const Context& context) {
        remove_dc(x, out.output.value(), {axis, skipna, means.output}, context);
      });
  define(
      module, "detrend",
      +[](View x, const Target& out, int axis, int trend, const Shape& break_points, bool skipna,
          const Context& context) {
        detrend(x, out.output.value(), {axis, static_cast<Trend>(trend), break_points, skipna}, context);
      });
  define(
      module, "gemv",
      +[](View a, View x, MaybeView y, const Target& out, std::complex<double> alpha,
          std::optional<std::complex<double>> beta, bool conjugate, const Context& context) {
        gemv(a, x, out.output.value(), {alpha, beta, y, conjugate}, context);
      });
}

}  // namespace twinkern::python
