/// The functions that give one number for each row.
#pragma once

#include "rows/passes.hpp"
#include "twinkern/rows.hpp"

namespace twinkern::jobs::rows {

const char* name_of(RowFunction function);
DType result_type(RowFunction function, DType dtype);
/// Makes all the readings that the function needs.
void compute_reduction(Executor& executor, Pass& pass, RowFunction function, double ddof);

}  // namespace twinkern::jobs::rows
