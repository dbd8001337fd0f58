/// The entry points that give one number for each row.
#include "base/errors.hpp"
#include "exec/destination.hpp"
#include "rows/flattening.hpp"
#include "rows/input.hpp"

namespace twinkern {
namespace {

using namespace jobs::rows;

enum class Kind { sum, mean, var, std, min, max };

/// One call, with its arguments checked.
class Reduction {
 public:
  Reduction(Kind kind, const ConstArrayView& x, const RowOptions& options)
      : kind_(kind),
        operation_(std::array{"sum", "mean", "var", "std", "min", "max"}[static_cast<int>(kind)]),
        x_(x),
        options_(options),
        flattening_(operation_, x, options, is_extreme() || is_integer_sum()) {
    if (is_variance() && !is_finite(options.ddof))
      bad_value(operation_, "ddof is ", options.ddof, "; it must be finite");
    if (is_extreme() && flattening_.row_length() == 0) {
      bad_value(operation_, "x is ", describe(x.shape),
                ", so its rows along that axis are empty and have no ", operation_);
    }
  }

  ArraySpec spec() const { return flattening_.result(result_type()); }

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
        return input.in_blocks(executor, 0, input.length(), nullptr, &results,
                               [&](Pass& pass) { compute(executor, pass); });
      }
      Pass pass{executor.input(rows), input.axis, input.skip_nan, {}, executor.output(results)};
      compute(executor, pass);
      executor.finish();
    });
  }

 private:
  bool is_extreme() const { return kind_ == Kind::min || kind_ == Kind::max; }
  bool is_variance() const { return kind_ == Kind::var || kind_ == Kind::std; }
  bool is_integer_sum() const { return kind_ == Kind::sum && is_integer(x_.dtype); }

  DType result_type() const {
    const DType dtype = x_.dtype;
    if (is_extreme()) return dtype;
    if (is_integer_sum())
      return is_signed_integer(dtype) || dtype == DType::boolean ? DType::int64 : DType::uint64;
    return floating_type(needs_double(dtype), is_complex_type(dtype) && !is_variance());
  }

  void compute(Executor& executor, Pass& pass) const {
    if (is_extreme()) return compute_extreme(executor, pass, kind_ == Kind::max);
    if (is_integer_sum()) {
      if (compute_integer_sum(executor, pass)) return;
      bad_value(operation_, "a row of x overflows ", name(result_type()), "; convert x to float64");
    }
    if (kind_ == Kind::sum) return compute_statistic(executor, pass, Statistic::sum);
    choose_origins(executor, pass);
    is_variance() ? compute_variance(executor, pass) : compute_statistic(executor, pass, Statistic::mean);
  }

  void compute_variance(Executor& executor, Pass& pass) const {
    const Statistic statistic = kind_ == Kind::var ? Statistic::variance : Statistic::deviation;
    // If the origin is an outlier, up to log2(length) bits cancel. A float32 result has them to spare. In
    // float64 the rare rows where that happens, or that overflow, are taken again, about their means.
    if (!needs_double(x_.dtype) || flattening_.row_length() <= 64)
      return compute_statistic(executor, pass, statistic, {options_.ddof});
    const auto cancelled = executor.scratch<int>(1);
    executor.fill_bytes(cancelled.get(), 1, 0);
    compute_statistic(executor, pass, statistic, {options_.ddof, cancelled.get()});
    // A graph cannot ask, so it holds the other two passes in any case.
    if (!executor.capturing() && executor.download(cancelled.get()) == 0) return;
    Pass centre = pass;
    centre.results = sample_per_row(executor, pass);
    compute_statistic(executor, centre, Statistic::centre);
    pass.origins = centre.results;
    compute_statistic(executor, pass, statistic, {options_.ddof, nullptr, true});
  }

  Kind kind_;
  const char* operation_;
  const ConstArrayView& x_;
  const RowOptions& options_;
  Flattening flattening_;
};

}  // namespace

void sum(const ConstArrayView& x, const Output& out, const RowOptions& options, const Context& context) {
  Reduction(Kind::sum, x, options).run(out, context);
}

void mean(const ConstArrayView& x, const Output& out, const RowOptions& options, const Context& context) {
  Reduction(Kind::mean, x, options).run(out, context);
}

void var(const ConstArrayView& x, const Output& out, const RowOptions& options, const Context& context) {
  Reduction(Kind::var, x, options).run(out, context);
}

void stddev(const ConstArrayView& x, const Output& out, const RowOptions& options, const Context& context) {
  Reduction(Kind::std, x, options).run(out, context);
}

void min(const ConstArrayView& x, const Output& out, const RowOptions& options, const Context& context) {
  Reduction(Kind::min, x, options).run(out, context);
}

void max(const ConstArrayView& x, const Output& out, const RowOptions& options, const Context& context) {
  Reduction(Kind::max, x, options).run(out, context);
}

ArraySpec infer::sum(const ConstArrayView& x, const RowOptions& options) {
  return Reduction(Kind::sum, x, options).spec();
}

ArraySpec infer::mean(const ConstArrayView& x, const RowOptions& options) {
  return Reduction(Kind::mean, x, options).spec();
}

ArraySpec infer::var(const ConstArrayView& x, const RowOptions& options) {
  return Reduction(Kind::var, x, options).spec();
}

ArraySpec infer::stddev(const ConstArrayView& x, const RowOptions& options) {
  return Reduction(Kind::std, x, options).spec();
}

ArraySpec infer::min(const ConstArrayView& x, const RowOptions& options) {
  return Reduction(Kind::min, x, options).spec();
}

ArraySpec infer::max(const ConstArrayView& x, const RowOptions& options) {
  return Reduction(Kind::max, x, options).spec();
}

}  // namespace twinkern
