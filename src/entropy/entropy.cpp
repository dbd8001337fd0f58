#include "twinkern/entropy.hpp"

#include "base/errors.hpp"
#include "base/views.hpp"
#include "entropy/halos.hpp"
#include "entropy/inputs.hpp"
#include "entropy/pieces.hpp"
#include "exec/destination.hpp"

namespace twinkern {
namespace {

using namespace jobs::entropy;

/// A call's checked arguments. `b` is null for the entropy of one image, and `context` if it is not to run.
struct Arguments {
  Arguments(const char* operation, const ConstArrayView& a, const ConstArrayView* b, const Window& window,
            const EntropyOptions& options, const Context* context)
      : inputs(checked_inputs(operation, a, b, options)),
        neighbourhood(operation, window, a.shape, options.border, context),
        result(dense_spec(operation, a.shape, DType::float32, a.strides)) {}

  Inputs inputs;
  Neighbourhood neighbourhood;
  ArraySpec result;
};

BinsUsed measure_map(const char* operation, Measure measure, const ConstArrayView& a, const ConstArrayView* b,
                     const Window& window, const Output& out, const EntropyOptions& options,
                     const Context& context) {
  const Arguments arguments(operation, a, b, window, options, &context);
  const Inputs& inputs = arguments.inputs;
  const Neighbourhood& neighbourhood = arguments.neighbourhood;
  const Destination result(operation, "out", out, arguments.result, place_of(a), context);
  const ConstArrayView written = result.view();
  for (const auto& [name, view] : inputs) check_apart(operation, "out", written, name, *view);
  const double bytes = 4.0 * static_cast<double>(a.size()) + bytes_of(operation, inputs);

  const Bins& b_bins = options.second_bins ? *options.second_bins : options.bins;
  Index face = neighbourhood.points;
  for (int axis = 0; axis < a.rank(); ++axis) face = min(face, neighbourhood.count_runs(axis));
  const double seconds =
      static_cast<double>(a.size()) * static_cast<double>(face + 10) * (compares(measure) ? 3e-9 : 1e-9);
  const Index points =
      options.whole_shape.empty()
          ? neighbourhood.points_in_image
          : Neighbourhood(operation, window, options.whole_shape, options.border, &context).points_in_image;
  const Index few = compares(measure) ? few_bins(points) : 0;
  const auto undecided = [&](const Bins& bins, DType dtype) {
    return bins.rule == Bins::Rule::automatic && !bins.whole && depends_on_values(bins, dtype, few);
  };
  Workload workload{place_of(a), bytes,
                    seconds,     4,
                    true,        replay_obstacle({&a, b, options.mask ? &*options.mask : nullptr, &written})};
  if (undecided(options.bins, a.dtype) || (b != nullptr && undecided(b_bins, b->dtype)))
    workload.replay_obstacle = "automatic bins depend on the values; give bins";

  return execute(operation, context, workload, [&](Executor& executor) -> BinsUsed {
    if (a.size() == 0) return {options.bins, b == nullptr ? std::nullopt : std::optional(b_bins)};
    Bins bins[] = {options.bins, b_bins};
    BinsUsed used;
    const auto map = [&](const ConstArrayView& first_input, const ConstArrayView& second_input,
                         const ConstArrayView& mask, const Neighbourhood& fitted, const ArrayView& to) {
      std::optional<Executor::Stage> preparing(executor);
      const ConstArrayView there[] = {executor.input(first_input),
                                      b == nullptr ? ConstArrayView() : executor.input(second_input)};
      const auto seen = look_over(executor, {there, b == nullptr ? 1U : 2U}, mask, bins, few, false);
      const BinnedInput first = settle_bins(executor, there[0], mask, bins[0], few, face, seen[0]);
      const BinnedInput second =
          b == nullptr ? BinnedInput() : settle_bins(executor, there[1], mask, bins[1], few, face, seen[1]);
      preparing.reset();
      compute_map(executor, {measure, first, second, mask, fitted, options.border, options.base, to});
      used = {first.used, b == nullptr ? std::nullopt : std::optional(second.used)};
    };

    const ConstArrayView mask = options.mask.value_or(ConstArrayView());
    const ConstArrayView second = b != nullptr ? *b : a;
    if (!wants_pieces(executor, {&a, &second, &mask, &written})) {
      map(a, second, options.mask ? executor.input(mask) : mask, neighbourhood,
          executor.output(result.view()));
      executor.finish();
      return used;
    }
    std::vector<ConstArrayView> arrays;
    for (const auto& [name, view] : inputs) arrays.push_back(*view);
    for (int i = 0; i < (b == nullptr ? 1 : 2); ++i)
      summarise_whole(operation, arrays[i], mask, bins[i], few, context);
    map_with_halos(executor, arrays, result.view(), neighbourhood, options.border,
                   [&](const std::vector<ArrayView>& pieces, const ArrayView& to) {
                     map(pieces[0], pieces[b == nullptr ? 0 : 1],
                         options.mask ? pieces[arrays.size() - 1] : ArrayView(),
                         Neighbourhood(operation, window, to.shape, options.border, &context), to);
                   });
    return used;
  });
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

ArraySpec infer::local_entropy(const ConstArrayView& image, const Window& window,
                               const EntropyOptions& options) {
  return Arguments("local_entropy", image, nullptr, window, options, nullptr).result;
}

ArraySpec infer::local_joint_entropy(const ConstArrayView& a, const ConstArrayView& b, const Window& window,
                                     const EntropyOptions& options) {
  return Arguments("local_joint_entropy", a, &b, window, options, nullptr).result;
}

ArraySpec infer::local_conditional_entropy(const ConstArrayView& a, const ConstArrayView& b,
                                           const Window& window, const EntropyOptions& options) {
  return Arguments("local_conditional_entropy", a, &b, window, options, nullptr).result;
}

ArraySpec infer::local_mutual_information(const ConstArrayView& a, const ConstArrayView& b,
                                          const Window& window, const EntropyOptions& options) {
  return Arguments("local_mutual_information", a, &b, window, options, nullptr).result;
}

}  // namespace twinkern
