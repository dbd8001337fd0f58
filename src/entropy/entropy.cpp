#include "twinkern/entropy.hpp"

#include "core/errors.hpp"
#include "core/views.hpp"
#include "entropy/pieces.hpp"

namespace twinkern {
namespace {

using namespace jobs::entropy;

/// `b` is null for the entropy of one image.
BinsUsed measure_map(const char* operation, Measure measure, const ConstArrayView& a, const ConstArrayView* b,
                     const Window& window, const Output& out, const EntropyOptions& options,
                     const Context& context) {
  const char* a_name = b == nullptr ? "image" : "a";
  std::vector<std::pair<const char*, const ConstArrayView*>> inputs = {{a_name, &a}};
  if (b != nullptr) inputs.emplace_back("b", b);
  if (options.mask) inputs.emplace_back("mask", &*options.mask);
  double bytes = 4.0 * static_cast<double>(a.size());
  for (const auto& [name, view] : inputs) {
    check_real(operation, name, *view);
    check_same_shape(operation, a_name, a.shape, name, view->shape);
    bytes += static_cast<double>(view->size()) * size_of(view->dtype);
  }
  if (a.rank() == 0) bad_value(operation, a_name, " is a scalar; it needs at least one axis");
  const Bins& b_bins = options.second_bins ? *options.second_bins : options.bins;
  check_bins(operation, options.bins);
  check_bins(operation, b_bins);
  if (!(options.base > 1) || !is_finite(options.base)) {
    bad_value(operation, "base is ", options.base, "; it must be a finite number above 1");
  }
  const Neighbourhood neighbourhood(operation, window, a.shape, options.border, context);
  const Destination result(operation, out, {"out", a.shape, DType::float32, a.memory, a.strides}, context);
  for (const auto& [name, view] : inputs) check_apart(operation, "out", result.view(), name, *view);

  const bool compares = measure != Measure::entropy && measure != Measure::joint;
  Index face = neighbourhood.points;
  for (int axis = 0; axis < a.rank(); ++axis) face = lesser(face, neighbourhood.count_runs(axis));
  const double seconds =
      static_cast<double>(a.size()) * static_cast<double>(face + 10) * (compares ? 3e-9 : 1e-9);
  Executor executor(operation, context, {a.memory, bytes, seconds, 4});
  if (a.size() == 0) return {options.bins, b == nullptr ? std::nullopt : std::optional(b_bins)};

  std::optional<Executor::Stage> preparing(executor);
  const ConstArrayView mask = options.mask ? executor.input(*options.mask) : ConstArrayView();
  const Index few = compares ? few_bins(neighbourhood.points_in_image) : 0;
  const BinnedInput first = settle_bins(executor, a, mask, options.bins, few, face);
  const BinnedInput second =
      b == nullptr ? BinnedInput() : settle_bins(executor, *b, mask, b_bins, few, face);
  preparing.reset();
  compute_map(executor, {measure, first, second, mask, neighbourhood, options.border, options.base,
                         executor.output(result.view())});
  executor.finish();
  return {first.used, b == nullptr ? std::nullopt : std::optional(second.used)};
}

}  // namespace

BinsUsed local_entropy(const ConstArrayView& image, const Window& window, const Output& out,
                       const EntropyOptions& options, const Context& context) {
  return measure_map("local_entropy", Measure::entropy, image, nullptr, window, out, options, context);
}

BinsUsed local_joint_entropy(const ConstArrayView& a, const ConstArrayView& b, const Window& window,
                             const Output& out, const EntropyOptions& options, const Context& context) {
  return measure_map("local_joint_entropy", Measure::joint, a, &b, window, out, options, context);
}

BinsUsed local_conditional_entropy(const ConstArrayView& a, const ConstArrayView& b, const Window& window,
                                   const Output& out, const EntropyOptions& options, const Context& context) {
  return measure_map("local_conditional_entropy", Measure::conditional, a, &b, window, out, options, context);
}

BinsUsed local_mutual_information(const ConstArrayView& a, const ConstArrayView& b, const Window& window,
                                  const Output& out, const EntropyOptions& options, const Context& context) {
  const Measure measure = options.normalized ? Measure::normalized : Measure::mutual;
  return measure_map("local_mutual_information", measure, a, &b, window, out, options, context);
}

}  // namespace twinkern
