/// Rows and GEMV. Their small calls take a microsecond, so they take Python's arguments as they are.
#include "twinkern/rows.hpp"

#include <algorithm>
#include <limits>

#include "call.hpp"
#include "twinkern/gemv.hpp"

namespace twinkern::python {
namespace {

using nb::handle;

/// The count of its elements. An empty axis counts as 1, since reducing it still gives a result.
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

/// Several times faster than Python finds out, which matters with thousands of break points.
bool is_list_of_integers(handle given) {
  std::vector<std::int64_t> converted;
  return nb::isinstance<nb::list>(given) && nb::try_cast(given, converted, false);
}

nb::bytes to_bytes(const RowSegment::Sums& sums) { return nb::bytes(sums.data(), sums.size()); }

/// Gives the result or None, the merged readings, and this segment's sums or None.
nb::tuple call_compute_segment(const char* name, handle x, handle first_samples, std::int64_t first,
                               std::int64_t row_length, const std::vector<std::vector<nb::bytes>>& readings,
                               double ddof, bool skipna, handle threads, int order, handle times) {
  Call call(name, "x", x, nb::none(), threads);
  RowSegment segment{nb::cast<RowFunction>(nb::type<RowFunction>().attr(name)),
                     skipna,
                     ddof,
                     first,
                     row_length,
                     call.view("first_samples", first_samples),
                     {},
                     order,
                     call.optional_view("times", times)};
  for (const auto& parts : readings) {
    auto& copied = segment.readings.emplace_back();
    for (const nb::bytes& part : parts) {
      const auto* start = static_cast<const std::byte*>(part.data());
      copied.emplace_back(start, start + part.size());
    }
  }
  const Output output = call.output(nb::none());
  std::optional<RowSegment::Sums> sums;
  call.run([&](const Context& context) { sums = compute_segment(call.first(), output, segment, context); });
  nb::list merged;
  for (const auto& parts : segment.readings) merged.append(nb::make_tuple(to_bytes(parts.front())));
  return sums ? nb::make_tuple(nb::none(), merged, to_bytes(*sums))
              : nb::make_tuple(call.result(), merged, nb::none());
}

GemvOptions gemv_options(Call& call, handle y, handle alpha, handle beta, handle conjugate) {
  return {.alpha = call.complex("alpha", alpha),
          .beta = beta.is_none() ? std::nullopt : std::optional(call.complex("beta", beta)),
          .y = call.optional_view("y", y),
          .conjugate = Call::flag(conjugate)};
}

/// `size` is that of the matrix.
template <class Matrix>
nb::object multiply(Call& call, const Matrix& a, double size, handle x, const GemvOptions& options,
                    handle out) {
  const ConstArrayView vector = call.view("x", x);
  call.expect_at_most(size * batch_of(vector) * (options.y ? batch_of(*options.y) : 1));
  return call.produce(
      out, [&] { return infer::gemv(a, vector, options); },
      [&](const Output& output, const Context& context) { gemv(a, vector, output, options, context); });
}

nb::object call_gemv(handle a, handle x, handle y, handle alpha, handle beta, handle conjugate, handle out,
                     handle device, handle threads) {
  Call call("gemv", "a", a, device, threads);
  return multiply(call, call.first(), extent_of(call.first()), x,
                  gemv_options(call, y, alpha, beta, conjugate), out);
}

/// The call's first array is the values.
SparseMatrix sparse_matrix(Call& call, handle indices, handle starts, std::array<std::int64_t, 2> shape,
                           bool by_columns) {
  SparseMatrix a(shape[0], shape[1], call.first(), call.view("a", indices), call.view("a", starts));
  a.by_columns = by_columns;
  return a;
}

nb::object call_sparse_gemv(handle values, handle indices, handle starts, handle x, handle y,
                            std::array<std::int64_t, 2> shape, bool by_columns, handle alpha, handle beta,
                            handle conjugate, handle out, handle device, handle threads) {
  Call call("gemv", "a", values, device, threads);
  const SparseMatrix a = sparse_matrix(call, indices, starts, shape, by_columns);
  const double size = extent_of(a.values) + static_cast<double>(a.rows) + static_cast<double>(a.columns);
  return multiply(call, a, size, x, gemv_options(call, y, alpha, beta, conjugate), out);
}

void bind_operator(nb::module_& module) {
  nb::class_<SparseOperator> bound(module, "SparseOperator");
  define(
      bound, "__init__",
      [](SparseOperator* self, handle values, handle indices, handle starts, bool by_columns,
         std::array<std::int64_t, 2> shape, handle device, handle threads) {
        Call call("SparseOperator", "a", values, device, threads);
        const SparseMatrix a = sparse_matrix(call, indices, starts, shape, by_columns);
        call.run([&](const Context& context) { new (self) SparseOperator(a, context); });
      },
      "values", "indices", "starts", "by_columns", "shape", "device", "threads");
  bound.def("transposed", &SparseOperator::transposed);
  define(
      bound, "gemv",
      [](const SparseOperator& self, handle x, handle y, handle alpha, handle beta, handle conjugate,
         handle out, handle device, handle threads) {
        Call call("gemv", "x", x, device, threads);
        // Never brief, since it may have to copy or sort the matrix.
        const double size = std::numeric_limits<double>::infinity();
        return multiply(call, self, size, x, gemv_options(call, y, alpha, beta, conjugate), out);
      },
      "x", "y", "alpha", "beta", "conjugate", "out", "device", "threads");
}

nb::object call_dot(handle x, handle y, handle axis, handle conjugate, handle out, handle device,
                    handle threads) {
  Call call("dot", "x", x, device, threads);
  const ConstArrayView other = call.view("y", y);
  const DotOptions options{.axis = call.small_integer("axis", axis), .conjugate = Call::flag(conjugate)};
  call.expect_at_most(extent_of(call.first()) * (other.shape == call.first().shape ? 1 : extent_of(other)));
  return call.produce(
      out, [&] { return infer::dot(call.first(), other, options); },
      [&](const Output& output, const Context& context) {
        dot(call.first(), other, output, options, context);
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
  nb::enum_<RowFunction>(module, "RowFunction")
      .value("sum", RowFunction::sum)
      .value("mean", RowFunction::mean)
      .value("var", RowFunction::var)
      .value("std", RowFunction::stddev)
      .value("min", RowFunction::min)
      .value("max", RowFunction::max)
      .value("remove_dc", RowFunction::remove_dc)
      .value("detrend", RowFunction::detrend);
  define(module, "is_list_of_integers", is_list_of_integers, "given");
  define(module, "compute_segment", call_compute_segment, "name", "x", "first_samples", "first", "row_length",
         "readings", "ddof", "skipna", "threads", "order", "times");
  define(module, "gemv", call_gemv, "a", "x", "y", "alpha", "beta", "conjugate", "out", "device", "threads");
  define(module, "sparse_gemv", call_sparse_gemv, "values", "indices", "starts", "x", "y", "shape",
         "by_columns", "alpha", "beta", "conjugate", "out", "device", "threads");
  bind_operator(module);
  define(module, "dot", call_dot, "x", "y", "axis", "conjugate", "out", "device", "threads");
}

}  // namespace twinkern::python
