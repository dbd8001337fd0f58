#include "twinkern/rows.hpp"

#include <algorithm>
#include <numeric>

#include "base/errors.hpp"
#include "exec/destination.hpp"
#include "rows/passes.hpp"

namespace twinkern {
namespace {

using jobs::rows::Pass;
using jobs::rows::Statistic;

/// A call's checked input.
struct Input {
  Input(const char* name, const ConstArrayView& view, int requested_axis, bool skipna)
      : operation(name),
        x(view),
        axis(requested_axis < 0 ? requested_axis + view.rank() : requested_axis),
        skip_nan(skipna && !is_integer(view.dtype)) {
    check_view(operation, "x", x);
    if (x.rank() == 0) bad_value(operation, "x is a scalar; it needs at least one axis");
    if (axis < 0 || axis >= x.rank()) {
      bad_value(operation, "axis is ", requested_axis, " but x is ", describe(x.shape), "; use ", -x.rank(),
                " to ", x.rank() - 1);
    }
  }

  DType floating() const { return floating_type(needs_double(x.dtype), is_complex_type(x.dtype)); }

  ArraySpec per_row(DType dtype) const {
    return dense_spec(operation, without_axis(x.shape, axis), dtype, without_axis(x.strides, axis));
  }
  ArraySpec per_element() const { return dense_spec(operation, x.shape, floating(), x.strides); }

  Workload workload(const ConstArrayView& out, const ConstArrayView* means = nullptr) const {
    const double bytes = static_cast<double>(x.size()) * size_of(x.dtype);
    return {place_of(x), bytes, bytes / 1e10, 1, true, replay_obstacle({&x, &out, means})};
  }

  /// Calls `compute(Pass&)` on all rows from `first` up to `last`, at once or in blocks. Either result may be
  /// absent.
  template <class Compute>
  void in_blocks(Executor& executor, Index first, Index last, const ArrayView* out, const ArrayView* results,
                 const Compute& compute) const {
    std::vector<int> axes(x.rank());
    std::iota(axes.begin(), axes.end(), 0);
    std::vector<RowArray> arrays{{x, axes}};
    if (out != nullptr) arrays.push_back({*out, axes, true});
    axes.erase(axes.begin() + axis);
    if (results != nullptr) arrays.push_back({*results, axes, true});
    Shape shape = x.shape;
    shape[axis] = last - first;
    RowBlocks blocks(executor, shape, axis, first, arrays);
    blocks.for_each([&](const RowBlocks::Views& views) {
      Pass pass{views[0],
                axis,
                skip_nan,
                {},
                results != nullptr ? views.back() : ArrayView(),
                out != nullptr ? views[1] : ArrayView(),
                blocks.rows_are_whole() ? nullptr : &blocks};
      compute(pass);
    });
  }

  const char* operation;
  const ConstArrayView& x;
  int axis;
  bool skip_nan;
};

// These check what is particular to a function, and give its result.

ArraySpec sum_spec(const Input& input) {
  const DType dtype = input.x.dtype;
  if (!is_integer(dtype)) return input.per_row(input.floating());
  return input.per_row(is_signed_integer(dtype) || dtype == DType::boolean ? DType::int64 : DType::uint64);
}

ArraySpec variance_spec(const Input& input, const RowOptions& options) {
  if (!is_finite(options.ddof)) bad_value(input.operation, "ddof is ", options.ddof, "; it must be finite");
  return input.per_row(floating_type(needs_double(input.x.dtype)));
}

ArraySpec extreme_spec(const Input& input, const RowOptions& options) {
  if (input.x.shape[input.axis] == 0) {
    bad_value(input.operation, "x is ", describe(input.x.shape), ", so its rows along axis ", options.axis,
              " are empty and have no ", input.operation);
  }
  return input.per_row(input.x.dtype);
}

ArraySpec detrend_spec(const Input& input, const DetrendOptions& options) {
  const Index length = input.x.shape[input.axis];
  for (const Index point : options.break_points) {
    if (point < 0 || point > length)
      bad_value("detrend", "the break point ", point, " is outside the row; use 0 to ", length);
  }
  return input.per_element();
}

/// Room for a sample of each row.
ArrayView sample_per_row(Executor& executor, const Pass& pass) {
  return executor.temporary(without_axis(pass.x.shape, pass.axis), pass.x.dtype,
                            without_axis(pass.x.strides, pass.axis));
}

/// Takes each row relative to one of its own samples: the first, or the least if the first may be left out.
void choose_origins(Executor& executor, Pass& pass) {
  if (pass.x.size() == 0) return;
  if (pass.skip_nan) {
    Pass least = pass;
    least.out = {};
    least.results = sample_per_row(executor, pass);
    compute_extreme(executor, least, false);
    pass.origins = least.results;
  } else {
    const ConstArrayView x = pass.blocks != nullptr ? pass.blocks->first_samples() : pass.x;
    pass.origins = {x.data, x.dtype, without_axis(x.shape, pass.axis), without_axis(x.strides, pass.axis),
                    x.memory};
  }
}

template <class Compute>
void reduce_rows(const Input& input, const Output& out, const ArraySpec& spec, const Context& context,
                 const Compute& compute) {
  const Destination results(input.operation, "out", out, spec, place_of(input.x), context);
  const ConstArrayView written = results.view();
  check_apart(input.operation, "out", written, "x", input.x);
  execute(input.operation, context, input.workload(written), [&](Executor& executor) {
    if (written.size() == 0) return;
    if (wants_pieces(executor, {&input.x, &written})) {
      return input.in_blocks(executor, 0, input.x.shape[input.axis], nullptr, &results.view(),
                             [&](Pass& pass) { compute(executor, pass); });
    }
    Pass pass{executor.input(input.x), input.axis, input.skip_nan, {}, executor.output(results.view())};
    compute(executor, pass);
    executor.finish();
  });
}

void variance(const char* operation, Statistic statistic, const ConstArrayView& x, const Output& out,
              const RowOptions& options, const Context& context) {
  const Input input(operation, x, options.axis, options.skipna);
  reduce_rows(input, out, variance_spec(input, options), context, [&](Executor& executor, Pass& pass) {
    choose_origins(executor, pass);
    // If the origin is an outlier, up to log2(length) bits cancel. A float32 result has them to spare. In
    // float64 the rare rows where that happens, or that overflow, are taken again, about their means.
    if (!needs_double(x.dtype) || x.shape[input.axis] <= 64)
      return compute_statistic(executor, pass, statistic, {options.ddof});
    const auto cancelled = executor.scratch<int>(1);
    executor.fill_bytes(cancelled.get(), 1, 0);
    compute_statistic(executor, pass, statistic, {options.ddof, cancelled.get()});
    // A graph cannot ask, so it holds the other two passes in any case.
    if (!executor.capturing() && executor.download(cancelled.get()) == 0) return;
    Pass centre = pass;
    centre.results = sample_per_row(executor, pass);
    compute_statistic(executor, centre, Statistic::centre);
    pass.origins = centre.results;
    compute_statistic(executor, pass, statistic, {options.ddof, nullptr, true});
  });
}

void extreme(const char* operation, bool greatest, const ConstArrayView& x, const Output& out,
             const RowOptions& options, const Context& context) {
  const Input input(operation, x, options.axis, options.skipna);
  reduce_rows(input, out, extreme_spec(input, options), context,
              [&](Executor& executor, const Pass& pass) { compute_extreme(executor, pass, greatest); });
}

/// Removes a trend from each piece of the rows between successive `bounds`.
void remove_trends(const Input& input, const Output& out, const ArraySpec& spec,
                   const std::optional<Output>& means_out, bool sloped, const Shape& bounds,
                   const Context& context) {
  const char* operation = input.operation;
  const ConstArrayView& x = input.x;
  const auto* given = std::get_if<ArrayView>(&out.target);
  if (given != nullptr && same_elements(*given, x) && x.dtype != input.floating()) {
    bad_type(operation, "x is ", name(x.dtype), " and cannot hold the result, which is ",
             name(input.floating()), "; leave out `out` or convert x");
  }
  const Destination rewritten(operation, "out", out, spec, place_of(x), context);
  if (!same_elements(rewritten.view(), x)) check_apart(operation, "out", rewritten.view(), "x", x);
  std::optional<Destination> means;
  if (means_out) {
    means.emplace(operation, "means", *means_out, input.per_row(input.floating()), place_of(x), context);
    check_apart(operation, "means", means->view(), "x", x);
    check_apart(operation, "means", means->view(), "out", rewritten.view());
  }

  const ConstArrayView written = rewritten.view();
  const ConstArrayView written_means = means ? means->view() : ArrayView();
  execute(operation, context, input.workload(written, means ? &written_means : nullptr),
          [&](Executor& executor) {
            if (x.size() == 0 && (!means || means->view().size() == 0)) return;
            const bool in_blocks = wants_pieces(executor, {&x, &written});
            Pass whole;
            if (!in_blocks) {
              whole = {executor.input(x), input.axis, input.skip_nan};
              whole.out = executor.output(rewritten.view());
              if (means) whole.results = executor.output(means->view());
            }
            const auto remove = [&](Pass& pass) {
              choose_origins(executor, pass);
              remove_trend(executor, pass, sloped);
            };
            for (std::size_t piece = 0; piece + 1 < bounds.size(); ++piece) {
              const Executor::Stage stage(executor, static_cast<double>(piece),
                                          static_cast<double>(bounds.size() - 1));
              if (in_blocks) {
                input.in_blocks(executor, bounds[piece], bounds[piece + 1], &rewritten.view(),
                                means ? &means->view() : nullptr, remove);
                continue;
              }
              Pass pass = whole;
              pass.x = slice(whole.x, whole.axis, bounds[piece], bounds[piece + 1]);
              pass.out = slice(whole.out, whole.axis, bounds[piece], bounds[piece + 1]);
              remove(pass);
            }
            executor.finish();
          });
}

}  // namespace

void sum(const ConstArrayView& x, const Output& out, const RowOptions& options, const Context& context) {
  const Input input("sum", x, options.axis, options.skipna);
  const ArraySpec spec = sum_spec(input);
  reduce_rows(input, out, spec, context, [&](Executor& executor, const Pass& pass) {
    if (!is_integer(x.dtype)) return compute_statistic(executor, pass, Statistic::sum);
    if (!compute_integer_sum(executor, pass))
      bad_value("sum", "a row of x overflows ", name(spec.dtype), "; convert x to float64");
  });
}

void mean(const ConstArrayView& x, const Output& out, const RowOptions& options, const Context& context) {
  const Input input("mean", x, options.axis, options.skipna);
  reduce_rows(input, out, input.per_row(input.floating()), context, [](Executor& executor, Pass& pass) {
    choose_origins(executor, pass);
    compute_statistic(executor, pass, Statistic::mean);
  });
}

void var(const ConstArrayView& x, const Output& out, const RowOptions& options, const Context& context) {
  variance("var", Statistic::variance, x, out, options, context);
}

void stddev(const ConstArrayView& x, const Output& out, const RowOptions& options, const Context& context) {
  variance("std", Statistic::deviation, x, out, options, context);
}

void min(const ConstArrayView& x, const Output& out, const RowOptions& options, const Context& context) {
  extreme("min", false, x, out, options, context);
}

void max(const ConstArrayView& x, const Output& out, const RowOptions& options, const Context& context) {
  extreme("max", true, x, out, options, context);
}

void remove_dc(const ConstArrayView& x, const Output& out, const RemoveDcOptions& options,
               const Context& context) {
  const Input input("remove_dc", x, options.axis, options.skipna);
  remove_trends(input, out, input.per_element(), options.means, false, {0, x.shape[input.axis]}, context);
}

void detrend(const ConstArrayView& x, const Output& out, const DetrendOptions& options,
             const Context& context) {
  const Input input("detrend", x, options.axis, options.skipna);
  const ArraySpec spec = detrend_spec(input, options);
  const bool sloped = options.type == Trend::linear;
  // SciPy too ignores break points for a constant trend.
  Shape bounds = sloped ? Shape(options.break_points) : Shape();
  bounds.push_back(0);
  bounds.push_back(x.shape[input.axis]);
  std::sort(bounds.begin(), bounds.end());
  bounds.erase(std::unique(bounds.begin(), bounds.end()), bounds.end());
  remove_trends(input, out, spec, {}, sloped, bounds, context);
}

ArraySpec infer::sum(const ConstArrayView& x, const RowOptions& options) {
  return sum_spec(Input("sum", x, options.axis, options.skipna));
}

ArraySpec infer::mean(const ConstArrayView& x, const RowOptions& options) {
  const Input input("mean", x, options.axis, options.skipna);
  return input.per_row(input.floating());
}

ArraySpec infer::var(const ConstArrayView& x, const RowOptions& options) {
  return variance_spec(Input("var", x, options.axis, options.skipna), options);
}

ArraySpec infer::stddev(const ConstArrayView& x, const RowOptions& options) {
  return variance_spec(Input("std", x, options.axis, options.skipna), options);
}

ArraySpec infer::min(const ConstArrayView& x, const RowOptions& options) {
  return extreme_spec(Input("min", x, options.axis, options.skipna), options);
}

ArraySpec infer::max(const ConstArrayView& x, const RowOptions& options) {
  return extreme_spec(Input("max", x, options.axis, options.skipna), options);
}

ArraySpec infer::remove_dc(const ConstArrayView& x, const RemoveDcOptions& options) {
  return Input("remove_dc", x, options.axis, options.skipna).per_element();
}

ArraySpec infer::detrend(const ConstArrayView& x, const DetrendOptions& options) {
  return detrend_spec(Input("detrend", x, options.axis, options.skipna), options);
}

}  // namespace twinkern
