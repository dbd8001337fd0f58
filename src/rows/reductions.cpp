/// The entry points that give one number for each row.
#include "rows/reductions.hpp"

#include "base/errors.hpp"
#include "exec/destination.hpp"
#include "rows/flattening.hpp"
#include "rows/input.hpp"
#include "rows/retaking.hpp"

namespace twinkern::jobs::rows {
namespace {

bool is_extreme(RowFunction function) { return function == RowFunction::min || function == RowFunction::max; }
bool is_variance(RowFunction function) {
  return function == RowFunction::var || function == RowFunction::stddev;
}
bool is_integer_sum(RowFunction function, DType dtype) {
  return function == RowFunction::sum && is_integer(dtype);
}

void compute_variance(Executor& executor, Pass& pass, Statistic statistic, double ddof) {
  // If the origin is an outlier, up to log2(length) bits cancel. A float32 result has them to spare. In
  // float64 the rare rows where that happens, or that overflow, are taken again, about their means.
  if (!needs_double(pass.x.dtype) || pass.x.shape[pass.axis] <= 64)
    return compute_statistic(executor, pass, statistic, {ddof});
  if (executor.on_gpu() && pass.x.dtype == DType::float64 && pass.blocks == nullptr &&
      can_retake(executor.gpu().properties(), pass.results.size(), pass.x.shape[pass.axis]))
    return compute_statistic(executor, pass, statistic, {.ddof = ddof, .marks = true});
  const auto cancelled = executor.scratch<int>(1);
  executor.fill_bytes(cancelled.get(), 1, 0);
  compute_statistic(executor, pass, statistic, {.ddof = ddof, .marks = true, .marked = cancelled.get()});
  // A CUDA graph cannot read the flag back, so it always includes the other two passes.
  if (!executor.capturing() && executor.download(cancelled.get()) == 0) return;
  Pass centre = pass;
  centre.results = sample_per_row(executor, pass);
  compute_statistic(executor, centre, Statistic::centre);
  pass.origins = centre.results;
  compute_statistic(executor, pass, statistic, {.ddof = ddof, .only_marked = true});
}

/// One call, with its arguments checked.
class ReductionCall {
 public:
  ReductionCall(RowFunction function, const ConstArrayView& x, const RowOptions& options)
      : function_(function),
        operation_(name_of(function)),
        x_(x),
        options_(options),
        flattening_(operation_, x, options, is_extreme(function) || is_integer_sum(function, x.dtype)) {
    if (is_variance(function) && !is_finite(options.ddof))
      bad_value(operation_, "ddof is ", options.ddof, "; it must be finite");
    if (is_extreme(function) && flattening_.row_length() == 0) {
      bad_value(operation_, "x is ", describe(x.shape),
                ", so its rows along that axis are empty and have no ", operation_);
    }
  }

  ArraySpec spec() const { return flattening_.result(result_type(function_, x_.dtype)); }

  void run(const Output& out, const Context& context) const {
    const Destination destination(operation_, "out", out, spec(), place_of(x_), context);
    const ConstArrayView written = destination.view();
    check_apart(operation_, "out", written, "x", x_);
    std::optional<Context> gathering;
    if (flattening_.gathers() && x_.memory == Memory::host) {
      gathering = context;
      gathering->piece_bytes = min(context.piece_bytes, 4 * Flattening::gathered_bytes);
    }
    execute(operation_, gathering ? *gathering : context, workload_of(x_, written), [&](Executor& executor) {
      if (written.size() == 0) return;
      Store rows_store;
      Store results_store;
      const ConstArrayView rows = flattening_.rows(executor, rows_store);
      const ArrayView results = flattening_.without_reduced(executor, destination.view(), results_store);
      const Input input(operation_, rows, flattening_.axis(), options_.skipna);
      if (wants_pieces(executor, {&rows, &written})) {
        return input.in_blocks(executor, 0, input.length(), nullptr, &results, [&](Pass& pass) {
          compute_reduction(executor, pass, function_, options_.ddof);
        });
      }
      Pass pass{executor.input(rows), input.axis, input.skip_nan, {}, executor.output(results)};
      compute_reduction(executor, pass, function_, options_.ddof);
      executor.finish();
    });
  }

 private:
  RowFunction function_;
  const char* operation_;
  const ConstArrayView& x_;
  const RowOptions& options_;
  Flattening flattening_;
};

}  // namespace

const char* name_of(RowFunction function) {
  return std::array{"sum", "mean", "var", "std", "min", "max", "remove_dc", "detrend"}.at(
      static_cast<int>(function));
}

DType result_type(RowFunction function, DType dtype) {
  if (is_extreme(function)) return dtype;
  if (is_integer_sum(function, dtype))
    return is_signed_integer(dtype) || dtype == DType::boolean ? DType::int64 : DType::uint64;
  return floating_type(needs_double(dtype), is_complex_type(dtype) && !is_variance(function));
}

void compute_reduction(Executor& executor, Pass& pass, RowFunction function, double ddof) {
  if (is_extreme(function)) return compute_extreme(executor, pass, function == RowFunction::max);
  if (is_integer_sum(function, pass.x.dtype)) {
    if (compute_integer_sum(executor, pass)) return;
    bad_value("sum", "a row of x overflows ", name(pass.results.dtype), "; convert x to float64");
  }
  if (function == RowFunction::sum) return compute_statistic(executor, pass, Statistic::sum);
  if (function == RowFunction::mean && is_integer(pass.x.dtype) && pass.x.size() > 0 &&
      !sum_may_overflow(pass))
    return compute_integer_mean(executor, pass);
  choose_origins(executor, pass);
  if (function == RowFunction::mean) return compute_statistic(executor, pass, Statistic::mean);
  compute_variance(executor, pass, function == RowFunction::var ? Statistic::variance : Statistic::deviation,
                   ddof);
}

}  // namespace twinkern::jobs::rows

namespace twinkern {

using jobs::rows::ReductionCall;

void sum(const ConstArrayView& x, const Output& out, const RowOptions& options, const Context& context) {
  ReductionCall(RowFunction::sum, x, options).run(out, context);
}

void mean(const ConstArrayView& x, const Output& out, const RowOptions& options, const Context& context) {
  ReductionCall(RowFunction::mean, x, options).run(out, context);
}

void var(const ConstArrayView& x, const Output& out, const RowOptions& options, const Context& context) {
  ReductionCall(RowFunction::var, x, options).run(out, context);
}

void stddev(const ConstArrayView& x, const Output& out, const RowOptions& options, const Context& context) {
  ReductionCall(RowFunction::stddev, x, options).run(out, context);
}

void min(const ConstArrayView& x, const Output& out, const RowOptions& options, const Context& context) {
  ReductionCall(RowFunction::min, x, options).run(out, context);
}

void max(const ConstArrayView& x, const Output& out, const RowOptions& options, const Context& context) {
  ReductionCall(RowFunction::max, x, options).run(out, context);
}

ArraySpec infer::sum(const ConstArrayView& x, const RowOptions& options) {
  return ReductionCall(RowFunction::sum, x, options).spec();
}

ArraySpec infer::mean(const ConstArrayView& x, const RowOptions& options) {
  return ReductionCall(RowFunction::mean, x, options).spec();
}

ArraySpec infer::var(const ConstArrayView& x, const RowOptions& options) {
  return ReductionCall(RowFunction::var, x, options).spec();
}

ArraySpec infer::stddev(const ConstArrayView& x, const RowOptions& options) {
  return ReductionCall(RowFunction::stddev, x, options).spec();
}

ArraySpec infer::min(const ConstArrayView& x, const RowOptions& options) {
  return ReductionCall(RowFunction::min, x, options).spec();
}

ArraySpec infer::max(const ConstArrayView& x, const RowOptions& options) {
  return ReductionCall(RowFunction::max, x, options).spec();
}

}  // namespace twinkern
