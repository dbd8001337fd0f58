#pragma once

#include "reduce/cpu/reduce.hpp"
#include "reduce/product.hpp"

namespace twinkern::products {

/// See reduce/cpu/reduce.hpp.
bool sum_by_hand(InstructionSet set, const Product<float>& op, bool across, const cpu::RowGroup& group,
                 float* totals);
bool sum_by_hand(InstructionSet set, const Product<double>& op, bool across, const cpu::RowGroup& group,
                 double* totals);

}  // namespace twinkern::products
