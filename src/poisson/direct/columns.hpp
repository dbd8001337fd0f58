/// Passes that do the same thing in every column of an array, with a loop of their own down the column.
///
/// A pass has `template <class Columns> void operator()(const Columns&, Index z, Index y, Index x) const`. It
/// works on column x, or with SIMD on several from x on, and reads and writes them through `Columns`.
#pragma once

#include "exec/map.hpp"

namespace twinkern::jobs::poisson {

struct OneColumn {
  using Value = double;

  TWINKERN_SHARED double load(const double* from) const { return *from; }
  TWINKERN_SHARED void store(double* to, double value) const { *to = value; }
};

template <class Pass>
struct ColumnByColumn {
  Pass pass;

  TWINKERN_SHARED void operator()(Index z, Index y, Index x) const { pass(OneColumn{}, z, y, x); }
};

template <class Pass>
void map_columns_on_cpu(Executor& executor, const Box& box, const Pass& pass);

template <class Pass>
void map_columns(Executor& executor, const Box& box, const Pass& pass) {
  on_device(
      executor, [&](auto& e) { map_columns_on_cpu(e, box, pass); },
      [&](auto& e) { gpu::map(e, box, ColumnByColumn<Pass>{pass}); });
}

}  // namespace twinkern::jobs::poisson
