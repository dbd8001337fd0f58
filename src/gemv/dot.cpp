/// A dot product is a matrix-vector product whose matrices have one row.
#include "base/errors.hpp"
#include "exec/destination.hpp"
#include "gemv/operands.hpp"

namespace twinkern {
namespace {

constexpr const char* operation = "dot";

ConstArrayView with_axis_last(const char* argument, ConstArrayView view, int axis) {
  check_view(operation, argument, view);
  if (view.memory == Memory::stored) bad_type(operation, argument, " is in a Store; read it, or use gemv");
  if (view.rank() == 0) bad_value(operation, argument, " is a scalar; it needs at least one axis");
  if (axis < -view.rank() || axis >= view.rank()) {
    bad_value(operation, "axis is ", axis, " but ", argument, " is ", describe(view.shape), "; use ",
              -view.rank(), " to ", view.rank() - 1);
  }
  for (Shape* values : {&view.shape, &view.strides}) {
    Index* moved = values->begin() + (axis < 0 ? axis + view.rank() : axis);
    std::rotate(moved, moved + 1, values->end());
  }
  return view;
}

/// The checked arguments as those of `gemv`.
struct AsProduct {
  AsProduct(const ConstArrayView& x, const ConstArrayView& y, int axis)
      : matrix(with_axis_last("x", x, axis)),
        vector(with_axis_last("y", y, axis)),
        has_unit_axis(x.rank() == 1 || y.rank() > 1) {
    if (matrix.shape.back() != vector.shape.back() || !jobs::gemv::broadcast_into(spec.shape, matrix, 1) ||
        !jobs::gemv::broadcast_into(spec.shape, vector, 1)) {
      bad_value(operation, "x is ", describe(x.shape), " but y is ", describe(y.shape),
                "; they must be equally long on axis ", axis, ", and broadcast on the others");
    }
    if (has_unit_axis) {
      matrix.shape.insert(matrix.shape.end() - 1, 1);
      matrix.strides.insert(matrix.strides.end() - 1, 0);
    }
    spec = dense_spec(operation, spec.shape, infer::gemv(matrix, vector).dtype);
  }

  ConstArrayView matrix, vector;
  bool has_unit_axis;  ///< If not, the rows of x share one y and are a matrix as they are.
  ArraySpec spec;
};

}  // namespace

ArraySpec infer::dot(const ConstArrayView& x, const ConstArrayView& y, const DotOptions& options) {
  return AsProduct(x, y, options.axis).spec;
}

void dot(const ConstArrayView& x, const ConstArrayView& y, const Output& out, const DotOptions& options,
         const Context& context) {
  const AsProduct product(x, y, options.axis);
  const Destination result(operation, "out", out, product.spec, place_of(x), context);
  ArrayView sums = result.view();
  if (sums.memory == Memory::stored) bad_type(operation, "out is in a Store; pass an array in memory");
  check_apart(operation, "out", sums, "x", x);
  check_apart(operation, "out", sums, "y", y);
  if (product.has_unit_axis) {
    sums.shape.push_back(1);
    sums.strides.push_back(1);
  }
  gemv(product.matrix, product.vector, sums, {.conjugate = options.conjugate}, context);
}

}  // namespace twinkern
