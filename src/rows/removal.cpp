/// The entry points that remove a mean or a trend from each row.
#include <algorithm>

#include "base/errors.hpp"
#include "exec/destination.hpp"
#include "rows/input.hpp"
#include "rows/kernels.hpp"
#include "rows/polynomials.hpp"
#include "twinkern/rows.hpp"

namespace twinkern {
namespace {

using namespace jobs::rows;

ArraySpec remove_dc_spec(const Input& input, const RemoveDcOptions& options) {
  if (options.window && *options.window < 1)
    bad_value("remove_dc", "window is ", *options.window, "; it must be 1 or more");
  if (options.window && options.means)
    bad_value("remove_dc", "with a window there is no one mean to return; subtract the result from x");
  return input.per_element();
}

int order_of(const DetrendOptions& options) {
  return options.order.value_or(options.type == Trend::linear ? 1 : 0);
}

ArraySpec detrend_spec(const Input& input, const DetrendOptions& options) {
  const Index length = input.length();
  for (const Index point : options.break_points) {
    if (point < 0 || point > length)
      bad_value("detrend", "the break point ", point, " is outside the row; use 0 to ", length);
  }
  const int order = order_of(options);
  if (order < 0 || order > highest_order)
    bad_value("detrend", "order is ", order, "; use 0 to ", highest_order);
  if (order > 0 && options.type == Trend::constant)
    bad_value("detrend", "order is ", order, " but type is constant; leave out one of them");
  if (order > 1 && length > 0 && order >= length)
    bad_value("detrend", "order is ", order, " but a row has only ", length,
              " samples; use an order under that");
  if (const auto& times = options.times) {
    check_real("detrend", "times", *times);
    if (times->shape != Shape{length}) {
      bad_value("detrend", "times is ", describe(times->shape), " but a row has ", length,
                " samples; give one time for each");
    }
  }
  return input.per_element();
}

/// Refuses an output that is x but of another type, before Destination gives a less helpful message.
void check_in_place(const Input& input, const Output& out) {
  const auto* given = std::get_if<ArrayView>(&out.target);
  if (given == nullptr || !same_elements(*given, input.x) || input.x.dtype == input.floating()) return;
  bad_type(input.operation, "x is ", name(input.x.dtype), " and cannot hold the result, which is ",
           name(input.floating()), "; leave out `out` or convert x");
}

void check_same_or_apart(const Input& input, const ArrayView& out) {
  if (!same_elements(out, input.x)) check_apart(input.operation, "out", out, "x", input.x);
}

/// `count` stretches of one length that follow each other, along a new first axis.
template <class Void>
BasicView<Void> stacked(BasicView<Void> view, int axis, Index first, Index length, Index count) {
  view = slice(view, axis, first, first + length);
  view.strides.insert(view.strides.begin(), length * view.strides[axis]);
  view.shape.insert(view.shape.begin(), count);
  return view;
}

/// Calls `f` on the stretches between successive `bounds`: if it `may_stack` them, once for a run of one
/// length. Leaves out those that are no longer than `skipped`.
template <class F>
void for_each_stretch(Executor& executor, const Stretch& whole, const Shape& bounds, bool may_stack,
                      const F& f, Index skipped = -1) {
  const Index stretches = std::ssize(bounds) - 1;
  for (Index i = 0, count = 1; i < stretches; i += count) {
    const Index length = bounds[i + 1] - bounds[i];
    count = 1;
    while (may_stack && i + count < stretches && bounds[i + count + 1] - bounds[i + count] == length) ++count;
    if (length <= skipped) continue;
    const Executor::Stage stage(executor, static_cast<double>(i) / static_cast<double>(count),
                                static_cast<double>(stretches) / static_cast<double>(count));
    if (count == 1) {
      f(Stretch{whole.x, whole.out, whole.axis, bounds[i], bounds[i + 1], whole.skip_nan});
    } else {
      f(Stretch{stacked(whole.x, whole.axis, bounds[i], length, count),
                stacked(whole.out, whole.axis, bounds[i], length, count), whole.axis + 1, 0, length,
                whole.skip_nan});
    }
  }
}

/// The start and the end of each short stretch, for the GPU to take in one launch. None if a launch for each
/// run of one length, or for each stretch unless they `stack`, is faster.
std::vector<Index> list_stretches(const Stretch& whole, const Shape& bounds, bool stack) {
  std::vector<Index> listed;
  listed.reserve(2 * bounds.size());
  Index changes = 0;
  for (Index i = 1; i < std::ssize(bounds); ++i) {
    const Index length = bounds[i] - bounds[i - 1];
    if (length > longest_listed_stretch) continue;
    listed.push_back(bounds[i - 1]);
    listed.push_back(bounds[i]);
    changes += i > 1 && (!stack || length != bounds[i - 1] - bounds[i - 2]) ? 1 : 0;
  }
  // A launch is worth two million samples, or an eighth of that if rows are read across the memory.
  const bool across = axes_by_stride(whole.x.strides).front() != whole.axis;
  if (changes < 3 || whole.x.size() > changes << (across ? 18 : 21)) listed.clear();
  return listed;
}

/// Returns whether the short stretches were listed.
bool remove_listed_lines(Executor& executor, Stretch& whole, const Shape& bounds) {
  const std::vector<Index> listed = list_stretches(whole, bounds, true);
  if (listed.empty()) return false;
  // The rarer narrow types are converted first, and rewritten in place.
  const DType dtype = whole.x.dtype;
  if (size_of(dtype) < size_of(whole.out.dtype) && dtype != DType::int16 && dtype != DType::uint16) {
    executor.copy(whole.x, whole.out);
    whole.x = whole.out;
  }
  const auto on_gpu = executor.upload(listed);
  for_each_slab({whole.x, whole.axis, false, {}, {}, whole.out}, [&]<class T>(const Slab<T>& slab) {
    const auto remove = [&]<class Op>(const Op& op) {
      using Safe = std::conditional_t<MayOverflow<Op>, OverflowSafe<Op>, Op>;
      Safe safe{};
      static_cast<Op&>(safe) = op;
      remove_lines_on_gpu(executor, slab.rows, safe, {on_gpu.get(), std::ssize(listed) / 2});
    };
    constexpr bool floating = std::is_same_v<T, Floating<T>>;
    if constexpr (gpu::built &&
                  (floating || std::is_same_v<T, std::uint16_t> || std::is_same_v<T, std::uint64_t>)) {
      const LineRemoval<T> line{total_of(slab, Statistic::mean), static_cast<Floating<T>*>(slab.out.data),
                                slab.out.strides};
      if constexpr (floating) {
        if (whole.skip_nan) return remove(GappedRemoval<T>{line, true});
      }
      remove(line);
    }
  });
  return true;
}

/// Removes a mean or a line from evenly spaced samples. `means` may be null.
void remove_lines(Executor& executor, const Input& input, const ArrayView& out, const ArrayView* means,
                  bool sloped, const Shape& bounds) {
  const auto remove = [&](Pass& pass) {
    choose_origins(executor, pass);
    remove_trend(executor, pass, sloped);
  };
  const ConstArrayView written = out;
  if (wants_pieces(executor, {&input.x, &written})) {
    return for_each_stretch(executor, input.stretch(out), bounds, false, [&](const Stretch& stretch) {
      input.in_blocks(executor, stretch.first, stretch.last, &out, means, remove);
    });
  }
  Stretch whole{executor.input(input.x), executor.output(out), input.axis, 0, input.length(), input.skip_nan};
  const ArrayView results = means != nullptr ? executor.output(*means) : ArrayView();
  const bool listed =
      sloped && executor.on_gpu() && bounds.size() > 2 && remove_listed_lines(executor, whole, bounds);
  for_each_stretch(
      executor, whole, bounds, true,
      [&](const Stretch& part) {
        Pass pass{slice(part.x, part.axis, part.first, part.last),  part.axis, part.skip_nan, {}, results,
                  slice(part.out, part.axis, part.first, part.last)};
        remove(pass);
      },
      listed ? longest_listed_stretch : -1);
  executor.finish();
}

void remove_polynomials(Executor& executor, const Input& input, const ArrayView& out,
                        const DetrendOptions& options, const Shape& bounds) {
  const ConstArrayView times = options.times ? executor.input(*options.times) : ConstArrayView();
  // A single stretch checks its own before it writes.
  if (options.times && bounds.size() > 2) check_times(executor, times);
  const bool may_stack = !options.times && input.x.memory != Memory::stored && out.memory != Memory::stored;
  const ConstArrayView* given = options.times ? &times : nullptr;
  const ConstArrayView written = out;
  Stretch whole = input.stretch(out);
  std::vector<Index> listed;
  if (executor.on_gpu() && bounds.size() > 2 && !wants_pieces(executor, {&input.x, &written}))
    listed = list_stretches(whole, bounds, may_stack);
  if (!listed.empty()) {
    whole.x = executor.input(input.x);
    whole.out = executor.output(out);
    remove_listed_polynomials(executor, whole, listed, order_of(options), given);
  }
  for_each_stretch(
      executor, whole, bounds, may_stack,
      [&](const Stretch& stretch) { remove_polynomial(executor, stretch, order_of(options), given); },
      listed.empty() ? -1 : longest_listed_stretch);
  if (!listed.empty()) executor.finish();
}

}  // namespace

void remove_dc(const ConstArrayView& x, const Output& out, const RemoveDcOptions& options,
               const Context& context) {
  const char* operation = "remove_dc";
  const Input input(operation, x, options.axis, options.skipna);
  const ArraySpec spec = remove_dc_spec(input, options);
  check_in_place(input, out);
  const Destination centred(operation, "out", out, spec, place_of(x), context);
  check_same_or_apart(input, centred.view());
  std::optional<Destination> means;
  if (options.means) {
    means.emplace(operation, "means", *options.means, input.per_row(input.floating()), place_of(x), context);
    check_apart(operation, "means", means->view(), "x", x);
    check_apart(operation, "means", means->view(), "out", centred.view());
  }
  const ConstArrayView written_means = means ? means->view() : ArrayView();
  execute(operation, context, workload_of(x, centred.view(), means ? &written_means : nullptr),
          [&](Executor& executor) {
            if (x.size() == 0 && (!means || written_means.size() == 0)) return;
            if (options.window)
              return remove_moving_mean(executor, input.stretch(centred.view()), *options.window);
            remove_lines(executor, input, centred.view(), means ? &means->view() : nullptr, false,
                         {0, input.length()});
          });
}

void detrend(const ConstArrayView& x, const Output& out, const DetrendOptions& options,
             const Context& context) {
  const char* operation = "detrend";
  const Input input(operation, x, options.axis, options.skipna);
  const ArraySpec spec = detrend_spec(input, options);
  check_in_place(input, out);
  const Destination residuals(operation, "out", out, spec, place_of(x), context);
  check_same_or_apart(input, residuals.view());
  if (options.times) check_apart(operation, "out", residuals.view(), "times", *options.times);

  // SciPy too ignores break points for a constant trend.
  Shape bounds = options.type == Trend::linear ? Shape(options.break_points) : Shape();
  bounds.insert(bounds.begin(), 0);
  bounds.push_back(input.length());
  if (!std::ranges::is_sorted(bounds)) std::ranges::sort(bounds);
  bounds.erase(std::unique(bounds.begin(), bounds.end()), bounds.end());

  const int order = order_of(options);
  const bool reads_times = options.times && order > 0;
  Workload workload = workload_of(x, residuals.view());
  if (reads_times) workload.replay_obstacle = "it checks times on the host; call it outside the capture";
  execute(operation, context, workload, [&](Executor& executor) {
    if (x.size() == 0) return;
    if (order > 1 || reads_times)
      return remove_polynomials(executor, input, residuals.view(), options, bounds);
    remove_lines(executor, input, residuals.view(), nullptr, order == 1, bounds);
  });
}

ArraySpec infer::remove_dc(const ConstArrayView& x, const RemoveDcOptions& options) {
  return remove_dc_spec(Input("remove_dc", x, options.axis, options.skipna), options);
}

ArraySpec infer::detrend(const ConstArrayView& x, const DetrendOptions& options) {
  return detrend_spec(Input("detrend", x, options.axis, options.skipna), options);
}

}  // namespace twinkern
