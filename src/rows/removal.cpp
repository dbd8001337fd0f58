/// The entry points that remove a mean or a trend from each row.
#include <algorithm>

#include "base/errors.hpp"
#include "exec/destination.hpp"
#include "rows/input.hpp"
#include "twinkern/rows.hpp"

namespace twinkern {
namespace {

using namespace jobs::rows;

ArraySpec detrend_spec(const Input& input, const DetrendOptions& options) {
  const Index length = input.x.shape[input.axis];
  for (const Index point : options.break_points) {
    if (point < 0 || point > length)
      bad_value("detrend", "the break point ", point, " is outside the row; use 0 to ", length);
  }
  return input.per_element();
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
  execute(operation, context, workload_of(x, written, means ? &written_means : nullptr),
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

ArraySpec infer::remove_dc(const ConstArrayView& x, const RemoveDcOptions& options) {
  return Input("remove_dc", x, options.axis, options.skipna).per_element();
}

ArraySpec infer::detrend(const ConstArrayView& x, const DetrendOptions& options) {
  return detrend_spec(Input("detrend", x, options.axis, options.skipna), options);
}

}  // namespace twinkern
