#include "twinkern/gemv.hpp"

#include "base/errors.hpp"
#include "exec/destination.hpp"
#include "reduce/cpu/products.hpp"
#include "reduce/row_blocks.hpp"

namespace twinkern {
namespace {

constexpr const char* operation = "gemv";

std::complex<double> beta_of(const GemvOptions& options) { return options.beta.value_or(0); }

void check_arguments(const ConstArrayView& a, const ConstArrayView& x, const GemvOptions& options) {
  check_view(operation, "a", a);
  check_view(operation, "x", x);
  if (a.rank() < 2)
    bad_value(operation, "a is ", describe(a.shape), "; it must be a matrix or a batch of them");
  if (x.rank() < 1 || x.shape.back() != a.shape.back()) {
    bad_value(operation, "a is ", describe(a.shape), " but x is ", describe(x.shape), "; x must have ",
              a.shape.back(), " elements on its last axis");
  }
  if (!options.y) {
    if (beta_of(options) != 0.0) bad_value(operation, "beta is not 0, so y is needed");
    return;
  }
  if (!options.beta) bad_value(operation, "y is given but beta is not; pass beta=1 to add y, or leave y out");
  const ConstArrayView& y = *options.y;
  check_view(operation, "y", y);
  if (y.rank() < 1 || y.shape.back() != a.shape[a.rank() - 2]) {
    bad_value(operation, "a is ", describe(a.shape), " but y is ", describe(y.shape), "; y must have ",
              a.shape[a.rank() - 2], " elements on its last axis");
  }
}

/// The 16-bit formats stay as they are only among themselves.
DType result_type(const ConstArrayView& a, const ConstArrayView& x, const GemvOptions& options) {
  const DType y = options.y ? options.y->dtype : x.dtype;
  const bool complex = is_complex_type(a.dtype) || is_complex_type(x.dtype) || is_complex_type(y) ||
                       options.alpha.imag() != 0 || beta_of(options).imag() != 0;
  if (!complex && !is_integer(y) && a.dtype == y && x.dtype == y) return y;
  return floating_type(needs_double(a.dtype) || needs_double(x.dtype) || needs_double(y), complex);
}

/// Widens `batch` to cover the axes of `view` before its last `own` ones.
void broadcast_into(Shape& batch, const char* argument, const ConstArrayView& view, int own) {
  const Shape leading(view.shape.begin(), view.shape.end() - own);
  if (leading.size() > batch.size()) batch.insert(batch.begin(), leading.size() - batch.size(), 1);
  auto extent = batch.end() - static_cast<std::ptrdiff_t>(leading.size());
  for (const Index wanted : leading) {
    if (*extent == 1) *extent = wanted;
    if (wanted != 1 && wanted != *extent) {
      bad_value(operation, argument, " is ", describe(view.shape),
                ", whose leading axes do not match the batch, ", describe(batch));
    }
    ++extent;
  }
}

Shape batch_strides(const Shape& batch, const ConstArrayView& view, int own) {
  Shape strides(batch.size(), 0);
  const int skipped = static_cast<int>(batch.size()) - (view.rank() - own);
  for (int axis = 0; axis < view.rank() - own; ++axis) {
    if (view.shape[axis] != 1) strides[skipped + axis] = view.strides[axis];
  }
  return strides;
}

ConstArrayView promoted(Executor& executor, const ConstArrayView& view, DType dtype) {
  if (view.dtype == dtype) return executor.input(view);
  const ArrayView converted = executor.temporary(view.shape, dtype, view.strides);
  executor.copy(view, converted);
  return converted;
}

/// x as Product wants it.
ConstArrayView as_weights(Executor& executor, const ConstArrayView& x, DType dtype) {
  bool ready = executor.holds(x) && x.dtype == dtype && x.strides.back() == 1;
  if (executor.on_gpu()) {
    ready = ready && reinterpret_cast<std::uintptr_t>(x.data) % 16 == 0;
    for (int axis = 0; axis + 1 < x.rank(); ++axis) ready = ready && x.strides[axis] % 4 == 0;
  }
  if (ready) return x;
  Shape padded = x.shape;
  padded.back() = round_up(padded.back(), 4);
  ArrayView weights = executor.temporary(padded, dtype);
  weights.shape = x.shape;
  executor.copy(x, weights);
  return weights;
}

/// All views are on the executor's device and hold T.
template <class T>
void multiply(Executor& executor, const ConstArrayView& a, const ConstArrayView& x, const ConstArrayView& y,
              const ArrayView& out, const GemvOptions& options, Carry* carry) {
  const Shape batch(out.shape.begin(), out.shape.end() - 1);
  Axes axes;
  if (!batch.empty()) {
    const Shape strides[] = {batch_strides(batch, a, 2), batch_strides(batch, x, 1),
                             batch_strides(batch, y, 1), batch_strides(batch, out, 1)};
    axes = merged_axes(batch, {&strides[0], &strides[1], &strides[2], &strides[3]});
  }
  const Axis outer = take_longest_axis(axes);
  const Axis inner{out.shape.back(), {a.strides[a.rank() - 2]}};
  const Index length = a.shape.back();
  const RowSet rows{length, inner.extent, outer.extent, runs_across(inner, a.strides.back(), length)};
  const auto scalar = [](std::complex<double> z) {
    return convert<Unpacked<T>>(Complex<double>{z.real(), z.imag()});
  };

  for_each_position(axes, [&](const Axis::Strides& offsets) {
    reduce(
        executor, rows,
        products::Product<T>{static_cast<const T*>(a.data) + offsets[0],
                             {a.strides.back(), inner.strides[0], outer.strides[0]},
                             static_cast<const T*>(x.data) + offsets[1],
                             outer.strides[1],
                             beta_of(options) == 0.0 ? nullptr : static_cast<const T*>(y.data) + offsets[2],
                             {0, y.strides.back(), outer.strides[2]},
                             static_cast<T*>(out.data) + offsets[3],
                             {0, out.strides.back(), outer.strides[3]},
                             length == 0 ? Unpacked<T>{} : scalar(options.alpha),
                             scalar(beta_of(options)),
                             options.conjugate},
        carry);
  });
}

/// `y` has no axes if it is not to be read.
void multiply(Executor& executor, const ConstArrayView& a, const ConstArrayView& x, const ConstArrayView& y,
              const ArrayView& out, const GemvOptions& options, Carry* carry = nullptr) {
  const ConstArrayView matrix = promoted(executor, a, out.dtype);
  const ConstArrayView weights = as_weights(executor, x, out.dtype);
  const ConstArrayView added = y.rank() > 0 ? promoted(executor, y, out.dtype) : ConstArrayView(out);
  with_floating_type(out.dtype,
                     [&]<class T>(T) { multiply<T>(executor, matrix, weights, added, out, options, carry); });
}

/// The problem's axes are those of the result and then the columns.
void multiply_in_blocks(Executor& executor, const ConstArrayView& a, ConstArrayView x,
                        const ConstArrayView& y, const ArrayView& out, const GemvOptions& options) {
  const int rows = out.rank() - 1;
  const auto array = [&](const ConstArrayView& view, std::initializer_list<int> own, bool written = false) {
    std::vector<int> axes;
    for (int axis = rows - (view.rank() - static_cast<int>(own.size())); axis < rows; ++axis)
      axes.push_back(axis);
    axes.insert(axes.end(), own);
    return RowArray{view, axes, written, view.dtype == out.dtype ? 0 : size_of(out.dtype)};
  };
  // It would otherwise be moved again for each block of rows.
  if (x.size() * size_of(out.dtype) <= piece_budget(executor, {&x}, INT64_MAX) / 2) x = executor.input(x);
  std::vector<RowArray> arrays{array(a, {rows, rows + 1}), array(x, {rows + 1}), array(out, {rows}, true)};
  if (y.rank() > 0) arrays.push_back(array(y, {rows}));
  Shape shape = out.shape;
  shape.push_back(a.shape.back());
  RowBlocks blocks(executor, shape, rows + 1, 0, arrays);
  blocks.for_each([&](const RowBlocks::Views& /*views*/) {
    blocks.pass(false, [&](const RowBlocks::Views& views, Index /*first*/, Carry* carry) {
      multiply(executor, views[0], views[1], y.rank() > 0 ? views[3] : ArrayView(), views[2], options, carry);
    });
  });
}

}  // namespace

ArraySpec infer::gemv(const ConstArrayView& a, const ConstArrayView& x, const GemvOptions& options) {
  check_arguments(a, x, options);
  Shape shape;
  broadcast_into(shape, "a", a, 2);
  broadcast_into(shape, "x", x, 1);
  if (options.y) broadcast_into(shape, "y", *options.y, 1);
  shape.push_back(a.shape[a.rank() - 2]);
  return dense_spec(operation, shape, result_type(a, x, options));
}

void gemv(const ConstArrayView& a, const ConstArrayView& x, const Output& out, const GemvOptions& options,
          const Context& context) {
  const Destination result(operation, "out", out, infer::gemv(a, x, options), place_of(a), context);
  const ConstArrayView written = result.view();
  check_apart(operation, "out", written, "a", a);
  check_apart(operation, "out", written, "x", x);
  if (options.y && !same_elements(written, *options.y))
    check_apart(operation, "out", written, "y", *options.y);

  const bool adds = options.y && beta_of(options) != 0.0;
  const ConstArrayView y = adds ? *options.y : ConstArrayView();
  const double bytes = static_cast<double>(a.size()) * size_of(written.dtype);
  const Workload workload{place_of(a), bytes, bytes / 1e10,
                          1,           true,  replay_obstacle({&a, &x, &written, adds ? &y : nullptr})};
  execute(operation, context, workload, [&](Executor& executor) {
    if (written.size() == 0) return;
    const Index length = options.alpha == 0.0 ? 0 : a.shape.back();
    const ConstArrayView matrix = slice(a, a.rank() - 1, 0, length);
    if (wants_pieces(executor, {&matrix, &x, &written}))
      return multiply_in_blocks(executor, a, x, y, result.view(), options);
    multiply(executor, matrix, slice(x, x.rank() - 1, 0, length), y, executor.output(result.view()), options);
    executor.finish();
  });
}

}  // namespace twinkern
