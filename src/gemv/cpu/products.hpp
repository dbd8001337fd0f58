#pragma once

#include "core/reduce_cpu.hpp"
#include "gemv/product.hpp"

namespace twinkern::jobs::gemv {

/// See core/reduce_cpu.hpp.
bool sum_by_hand(InstructionSet set, const Product<float>& op, bool across, const cpu::RowGroup& group,
                 float* totals);
bool sum_by_hand(InstructionSet set, const Product<double>& op, bool across, const cpu::RowGroup& group,
                 double* totals);

}  // namespace twinkern::jobs::gemv
