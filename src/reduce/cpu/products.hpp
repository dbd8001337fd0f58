#pragma once

#include "reduce/cpu/reduce.hpp"
#include "reduce/product.hpp"

namespace twinkern::products {

// See reduce/cpu/reduce.hpp and reduce/cpu/lanes.hpp.

template <class T>
bool sum_by_hand(InstructionSet set, const Product<T>& op, bool across, const cpu::RowGroup& group,
                 Unpacked<T>* totals);
/// Takes small problems, and rows of up to 128 elements unless they lie side by side.
template <class T>
bool reduce_by_hand(Executor& executor, const RowSet& rows, const Product<T>& op);

template <class T, class F>
TWINKERN_SHARED bool with_constants(Product<T> op, const F& f) {
  if (op.result_strides.inner != 1 || (op.y != nullptr && op.y_strides.inner != 1)) return false;
  op.result_strides.inner = op.y_strides.inner = 1;
  if (op.alpha == Unpacked<T>{}) return false;
  if (op.y != nullptr) {
    f(op);
  } else if (op.alpha == convert<Unpacked<T>>(1)) {
    op.y = nullptr;
    op.alpha = convert<Unpacked<T>>(1);
    f(op);
  } else {
    return false;
  }
  return true;
}

}  // namespace twinkern::products
