/// Rows and GEMV. Their small calls take a microsecond, so they take Python's arguments as they are.
#include "twinkern/rows.hpp"

#include <algorithm>

#include "call.hpp"
#include "twinkern/gemv.hpp"

namespace twinkern::python {
namespace {

using nb::handle;

/// The count of its elements, with an empty axis taken as 1: that of the result may not be empty.
double extent_of(const ConstArrayView& view) {
  double elements = 1;
  for (const std::int64_t extent : view.shape)
    elements *= static_cast<double>(std::max<std::int64_t>(extent, 1));
  return elements;
}

double batch_of(const ConstArrayView& vectors) {
  return vectors.rank() > 1
             ? extent_of(vectors) / static_cast<double>(std::max<std::int64_t>(vectors.shape.back(), 1))
             : 1;
}

ReducedAxes reduced_axes(const Call& call, handle axis) {
  if (axis.is_none()) return ReducedAxes::all();
  if (!nb::isinstance<nb::tuple>(axis) && !nb::isinstance<nb::list>(axis))
    return call.small_integer("axis", axis);
  ReducedAxes::Numbers numbers;
  for (const handle each : axis) numbers.push_back(call.small_integer("axis", each));
  return ReducedAxes(numbers);
}

/// Calls a function of x alone.
template <auto Run, auto Infer, class Options>
nb::object along_rows(Call& call, const Options& options, handle out) {
  call.expect_at_most(extent_of(call.first()));
  return call.produce(
      out, [&] { return Infer(call.first(), options); },
      [&](const Output& output, const Context& context) { Run(call.first(), output, options, context); });
}

template <auto Run, auto Infer>
void bind_reduction(nb::module_& module, const char* name) {
  const auto function = [name](handle x, handle axis, handle keepdims, handle skipna, handle out,
                               handle device, handle threads) {
    Call call(name, "x", x, device, threads);
    const RowOptions options{
        .axis = reduced_axes(call, axis), .skipna = Call::flag(skipna), .keepdims = Call::flag(keepdims)};
    return along_rows<Run, Infer>(call, options, out);
  };
  define(module, name, function, "x", "axis", "keepdims", "skipna", "out", "device", "threads");
}

template <auto Run, auto Infer>
void bind_variance(nb::module_& module, const char* name) {
  const auto function = [name](handle x, handle axis, handle keepdims, handle ddof, handle skipna, handle out,
                               handle device, handle threads) {
    Call call(name, "x", x, device, threads);
    const RowOptions options{.axis = reduced_axes(call, axis),
                             .skipna = Call::flag(skipna),
                             .ddof = call.real("ddof", ddof),
                             .keepdims = Call::flag(keepdims)};
    return along_rows<Run, Infer>(call, options, out);
  };
  define(module, name, function, "x", "axis", "keepdims", "ddof", "skipna", "out", "device", "threads");
}

nb::object call_remove_dc(handle x, handle axis, std::optional<std::int64_t> window, handle return_mean,
                          handle skipna, handle out, handle device, handle threads) {
  Call call("remove_dc", "x", x, device, threads);
  RemoveDcOptions options{
      .axis = call.small_integer("axis", axis), .skipna = Call::flag(skipna), .window = window};
  if (Call::flag(return_mean)) options.means = call.output(nb::none(), 1);
  nb::object centred = along_rows<remove_dc, infer::remove_dc>(call, options, out);
  return options.means ? nb::make_tuple(centred, call.result(1)) : centred;
}

nb::object call_detrend(handle x, handle axis, Trend type, std::vector<std::int64_t> break_points,
                        handle order, handle times, handle skipna, handle out, handle device,
                        handle threads) {
  Call call("detrend", "x", x, device, threads);
  const DetrendOptions options{
      .axis = call.small_integer("axis", axis),
      .type = type,
      .break_points = std::move(break_points),
      .skipna = Call::flag(skipna),
      .order = order.is_none() ? std::nullopt : std::optional(call.small_integer("order", order)),
      .times = call.optional_view("times", times)};
  return along_rows<detrend, infer::detrend>(call, options, out);
}

nb::object call_gemv(handle a, handle x, handle y, handle alpha, handle beta, handle conjugate, handle out,
                     handle device, handle threads) {
  Call call("gemv", "a", a, device, threads);
  const ConstArrayView vector = call.view("x", x);
  const GemvOptions options{.alpha = call.complex("alpha", alpha),
                            .beta = beta.is_none() ? std::nullopt : std::optional(call.complex("beta", beta)),
                            .y = call.optional_view("y", y),
                            .conjugate = Call::flag(conjugate)};
  call.expect_at_most(extent_of(call.first()) * batch_of(vector) * (options.y ? batch_of(*options.y) : 1));
  return call.produce(
      out, [&] { return infer::gemv(call.first(), vector, options); },
      [&](const Output& output, const Context& context) {
        gemv(call.first(), vector, output, options, context);
      });
}

}  // namespace

void bind_rows(nb::module_& module) {
  nb::enum_<Trend>(module, "Trend").value("constant", Trend::constant).value("linear", Trend::linear);
  bind_reduction<sum, infer::sum>(module, "sum");
  bind_reduction<mean, infer::mean>(module, "mean");
  bind_reduction<min, infer::min>(module, "min");
  bind_reduction<max, infer::max>(module, "max");
  bind_variance<var, infer::var>(module, "var");
  bind_variance<stddev, infer::stddev>(module, "std");
  define(module, "remove_dc", call_remove_dc, "x", "axis", "window", "return_mean", "skipna", "out", "device",
         "threads");
  define(module, "detrend", call_detrend, "x", "axis", "type", "break_points", "order", "times", "skipna",
         "out", "device", "threads");
  define(module, "gemv", call_gemv, "a", "x", "y", "alpha", "beta", "conjugate", "out", "device", "threads");
}

}  // namespace twinkern::python
