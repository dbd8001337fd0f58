#include "twinkern/gemv.hpp"

#include "base/errors.hpp"
#include "exec/destination.hpp"
#include "gemv/cpu/several_vectors.hpp"
#include "gemv/kernels.hpp"
#include "gemv/operands.hpp"
#include "reduce/cpu/products.hpp"

namespace twinkern {
namespace {

using namespace jobs::gemv;

constexpr const char* operation = "gemv";

void check_arguments(const ConstArrayView& a, const ConstArrayView& x, const GemvOptions& options) {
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

void widen_batch(Shape& batch, const char* argument, const ConstArrayView& view, int own) {
  if (view.rank() == own || broadcast_into(batch, view, own)) return;
  bad_value(operation, argument, " is ", describe(view.shape),
            ", whose leading axes do not match the batch, ", describe(batch));
}

template <class T>
void multiply_rows(Executor& executor, const RowSet& rows, const products::Product<T>& product) {
  if constexpr (gpu::built) {
    // A small matrix is read again from the cache in less time than it takes to share it.
    const bool shares_matrix = executor.on_gpu() && rows.outer > 1 && product.strides.outer == 0 &&
                               rows.outer * min<Index>(rows.inner, 32) >= 48 &&
                               rows.count() * rows.length >= 1 << 22;
    if (shares_matrix && rows.length > strands_per_chunk)
      return multiply_several_on_gpu(executor, rows, product);
    if (shares_matrix && rows.relay == Relay::none)
      return multiply_short_rows_on_gpu(executor, rows, product);
    if (executor.on_gpu() && multiply_directly_on_gpu(executor, rows, product)) return;
  }
  if (!executor.on_gpu() && products::multiply_several_on_cpu(executor, rows, product)) return;
  reduce(executor, rows, product);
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

void jobs::gemv::multiply(Executor& executor, const ConstArrayView& a, const ConstArrayView& x,
                          const ConstArrayView& y, const ArrayView& out, const GemvOptions& options,
                          Carry* carry) {
  std::optional<ConstArrayView> copies[3];
  const ConstArrayView& matrix = promoted(executor, a, out.dtype, copies[0]);
  const ConstArrayView& weights = as_weights(executor, x, out.dtype, copies[1]);
  const ConstArrayView& added = y.rank() > 0 ? promoted(executor, y, out.dtype, copies[2]) : y;
  with_floating_type(out.dtype, [&]<class T>(T) {
    for_each_product<T>(
        matrix, weights, added, out, options, [&](const RowSet& rows, const products::Product<T>& product) {
          const auto compute = [&](const RowSet& relayed) { multiply_rows(executor, relayed, product); };
          carry != nullptr ? carry->relay(executor, rows, product, compute) : compute(rows);
        });
  });
}

ArraySpec jobs::gemv::product_spec(const ConstArrayView& a, const ConstArrayView& x,
                                   const GemvOptions& options) {
  check_arguments(a, x, options);
  Shape shape;
  widen_batch(shape, "a", a, 2);
  widen_batch(shape, "x", x, 1);
  if (options.y) widen_batch(shape, "y", *options.y, 1);
  shape.push_back(a.shape[a.rank() - 2]);
  return dense_spec(operation, shape, result_type(a, x, options));
}

ArraySpec infer::gemv(const ConstArrayView& a, const ConstArrayView& x, const GemvOptions& options) {
  check_view(operation, "a", a);
  return product_spec(a, x, options);
}

void gemv(const ConstArrayView& a, const ConstArrayView& x, const Output& out, const GemvOptions& options,
          const Context& context) {
  const Destination result(operation, "out", out, infer::gemv(a, x, options), place_of(a), context);
  const ConstArrayView written = result.view();
  check_apart(operation, "out", written, "a", a);
  check_apart_from_vectors(written, x, options);

  const ConstArrayView& y = added_vector(options);
  const double bytes = static_cast<double>(a.size()) * size_of(written.dtype);
  const Workload workload{place_of(a),  bytes,
                          bytes / 1e10, 1,
                          true,         replay_obstacle({&a, &x, &written, y.rank() > 0 ? &y : nullptr})};
  execute(operation, context, workload, [&](Executor& executor) {
    if (written.size() == 0) return;
    std::optional<ConstArrayView> empty[2];
    const ConstArrayView& matrix = options.alpha == 0.0 ? empty[0].emplace(slice(a, a.rank() - 1, 0, 0)) : a;
    const ConstArrayView& vector = options.alpha == 0.0 ? empty[1].emplace(slice(x, x.rank() - 1, 0, 0)) : x;
    if (wants_pieces(executor, {&matrix, &x, &written}))
      return multiply_in_blocks(executor, a, x, y, result.view(), options);
    multiply(executor, matrix, vector, y, executor.output(result.view()), options);
    executor.finish();
  });
}

}  // namespace twinkern
