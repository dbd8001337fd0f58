#include "twinkern/entropy.hpp"

#include "base/errors.hpp"
#include "base/views.hpp"
#include "entropy/halos.hpp"
#include "entropy/pieces.hpp"
#include "exec/destination.hpp"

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
  for (int axis = 0; axis < a.rank(); ++axis) face = min(face, neighbourhood.count_runs(axis));
  const double seconds =
      static_cast<double>(a.size()) * static_cast<double>(face + 10) * (compares ? 3e-9 : 1e-9);
  Executor executor(operation, context, {a.memory, bytes, seconds, 4, true});
  if (a.size() == 0) return {options.bins, b == nullptr ? std::nullopt : std::optional(b_bins)};

  const Index points =
      options.whole_shape.empty()
          ? neighbourhood.points_in_image
          : Neighbourhood(operation, window, options.whole_shape, options.border, context).points_in_image;
  const Index few = compares ? few_bins(points) : 0;
  Bins bins[] = {options.bins, b_bins};
  BinsUsed used;
  const auto map = [&](const ConstArrayView& first_input, const ConstArrayView& second_input,
                       const ConstArrayView& mask, const Neighbourhood& fitted, const ArrayView& to) {
    std::optional<Executor::Stage> preparing(executor);
    const BinnedInput first = settle_bins(executor, first_input, mask, bins[0], few, face);
    const BinnedInput second =
        b == nullptr ? BinnedInput() : settle_bins(executor, second_input, mask, bins[1], few, face);
    preparing.reset();
    compute_map(executor, {measure, first, second, mask, fitted, options.border, options.base, to});
    used = {first.used, b == nullptr ? std::nullopt : std::optional(second.used)};
  };

  const ConstArrayView mask = options.mask.value_or(ConstArrayView());
  const ConstArrayView second = b != nullptr ? *b : a;
  if (const ConstArrayView written = result.view(); !wants_pieces(executor, {&a, &second, &mask, &written})) {
    map(a, second, options.mask ? executor.input(mask) : mask, neighbourhood, executor.output(result.view()));
    executor.finish();
    return used;
  }
  std::vector<ConstArrayView> arrays;
  for (const auto& [name, view] : inputs) {
    const std::size_t i = arrays.size();
    arrays.push_back(*view);
    if (i < (b == nullptr ? 1U : 2U) && !bins[i].whole && depends_on_values(bins[i], view->dtype, few))
      bins[i].whole = summarise(operation, *view, mask, bins[i], few, context);
  }
  map_with_halos(executor, arrays, result.view(), neighbourhood, options.border,
                 [&](const std::vector<ArrayView>& pieces, const ArrayView& to) {
                   map(pieces[0], pieces[b == nullptr ? 0 : 1],
                       options.mask ? pieces[arrays.size() - 1] : ArrayView(),
                       Neighbourhood(operation, window, to.shape, options.border, context), to);
                 });
  return used;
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
