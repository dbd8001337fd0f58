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

  Result per_row(const char* name, DType dtype) const {
    return {name, without_axis(x.shape, axis), dtype, x.memory, without_axis(x.strides, axis)};
  }

  Workload workload() const {
    const double bytes = static_cast<double>(x.size()) * size_of(x.dtype);
    return {x.memory, bytes, bytes / 1e10, 1, true};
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

  Pass pass(Executor& executor) const { return {executor.input(x), axis, skip_nan, {}, {}, {}}; }

  const char* operation;
  const ConstArrayView& x;
  int axis;
  bool skip_nan;
};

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
void reduce_rows(const Input& input, const Output& out, DType dtype, const Context& context,
                 const Compute& compute) {
  const Destination results(input.operation, out, input.per_row("out", dtype), context);
  check_apart(input.operation, "out", results.view(), "x", input.x);
  Executor executor(input.operation, context, input.workload());
  if (results.view().size() == 0) return;
  if (const ConstArrayView written = results.view(); wants_pieces(executor, {&input.x, &written})) {
    return input.in_blocks(executor, 0, input.x.shape[input.axis], nullptr, &results.view(),
                           [&](Pass& pass) { compute(executor, pass); });
  }
  Pass pass = input.pass(executor);
  pass.results = executor.output(results.view());
  compute(executor, pass);
  executor.finish();
}

void variance(const char* operation, Statistic statistic, const ConstArrayView& x, const Output& out,
              const RowOptions& options, const Context& context) {
  const Input input(operation, x, options.axis, options.skipna);
  if (!is_finite(options.ddof)) bad_value(operation, "ddof is ", options.ddof, "; it must be finite");
  reduce_rows(input, out, floating_type(needs_double(x.dtype)), context, [&](Executor& executor, Pass& pass) {
    choose_origins(executor, pass);
    // If the origin is an outlier, up to log2(length) bits cancel. A float32 result has them to spare. In
    // float64 the rare rows where that happens are taken again, about their means.
    if (!needs_double(x.dtype) || x.shape[input.axis] <= 64)
      return compute_statistic(executor, pass, statistic, {options.ddof});
    const auto cancelled = executor.scratch<int>(1);
    executor.fill_bytes(cancelled.get(), 1, 0);
    compute_statistic(executor, pass, statistic, {options.ddof, cancelled.get()});
    if (executor.download(cancelled.get()) == 0) return;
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
  if (x.shape[input.axis] == 0) {
    bad_value(operation, "x is ", describe(x.shape), ", so its rows along axis ", options.axis,
              " are empty and have no ", operation);
  }
  reduce_rows(input, out, x.dtype, context,
              [&](Executor& executor, const Pass& pass) { compute_extreme(executor, pass, greatest); });
}

/// Removes a trend from each piece of the rows between successive `bounds`.
void remove_trends(const Input& input, const Output& out, const std::optional<Output>& means_out, bool sloped,
                   const std::vector<Index>& bounds, const Context& context) {
  const char* operation = input.operation;
  const ConstArrayView& x = input.x;
  const auto* given = std::get_if<ArrayView>(&out.target);
  if (given != nullptr && same_elements(*given, x) && x.dtype != input.floating()) {
    bad_type(operation, "x is ", name(x.dtype), " and cannot hold the result, which is ",
             name(input.floating()), "; leave out `out` or convert x");
  }
  const Destination rewritten(operation, out, {"out", x.shape, input.floating(), x.memory, x.strides},
                              context);
  if (!same_elements(rewritten.view(), x)) check_apart(operation, "out", rewritten.view(), "x", x);
  std::optional<Destination> means;
  if (means_out) {
    means.emplace(operation, *means_out, input.per_row("means", input.floating()), context);
    check_apart(operation, "means", means->view(), "x", x);
    check_apart(operation, "means", means->view(), "out", rewritten.view());
  }

  Executor executor(operation, context, input.workload());
  if (x.size() == 0 && (!means || means->view().size() == 0)) return;
  const ConstArrayView written = rewritten.view();
  const bool in_blocks = wants_pieces(executor, {&x, &written});
  Pass whole;
  if (!in_blocks) {
    whole = input.pass(executor);
    whole.out = executor.output(rewritten.view());
    if (means) whole.results = executor.output(means->view());
  }
  const auto remove = [&](Pass& pass) {
    choose_origins(executor, pass);
    remove_trend(executor, pass, sloped);
  };
  for (std::size_t piece = 0; piece + 1 < bounds.size(); ++piece) {
    const Executor::Stage stage(executor, static_cast<double>(piece), static_cast<double>(bounds.size() - 1));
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
}

}  // namespace

void sum(const ConstArrayView& x, const Output& out, const RowOptions& options, const Context& context) {
  const Input input("sum", x, options.axis, options.skipna);
  if (!is_integer(x.dtype)) {
    return reduce_rows(input, out, input.floating(), context, [](Executor& executor, const Pass& pass) {
      compute_statistic(executor, pass, Statistic::sum);
    });
  }
  const DType dtype = is_signed_integer(x.dtype) || x.dtype == DType::boolean ? DType::int64 : DType::uint64;
  reduce_rows(input, out, dtype, context, [&](Executor& executor, const Pass& pass) {
    if (!compute_integer_sum(executor, pass)) {
      bad_value("sum", "a row of x overflows ", name(dtype), "; convert x to float64");
    }
  });
}

void mean(const ConstArrayView& x, const Output& out, const RowOptions& options, const Context& context) {
  const Input input("mean", x, options.axis, options.skipna);
  reduce_rows(input, out, input.floating(), context, [](Executor& executor, Pass& pass) {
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
  remove_trends(input, out, options.means, false, {0, x.shape[input.axis]}, context);
}

void detrend(const ConstArrayView& x, const Output& out, const DetrendOptions& options,
             const Context& context) {
  const Input input("detrend", x, options.axis, options.skipna);
  const Index length = x.shape[input.axis];
  const bool sloped = options.type == Trend::linear;
  std::vector<Index> bounds = {0, length};
  for (const Index point : options.break_points) {
    if (point < 0 || point > length) {
      bad_value("detrend", "the break point ", point, " is outside the row; use 0 to ", length);
    }
    if (sloped) bounds.push_back(point);  // SciPy too ignores them for a constant trend.
  }
  std::sort(bounds.begin(), bounds.end());
  bounds.erase(std::unique(bounds.begin(), bounds.end()), bounds.end());
  remove_trends(input, out, {}, sloped, bounds, context);
}

}  // namespace twinkern
