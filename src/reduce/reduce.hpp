/// Reduces rows on either device. A job's gpu/ folder instantiates gpu::Reduction for each of its operations.
#pragma once

#include "base/views.hpp"
#include "reduce/cpu/reduce.hpp"

namespace twinkern {

/// The devices that an operation is compiled for. It must not be given to another.
enum class Where { both, cpu, gpu };

template <Where On = Where::both, class Op>
void reduce(Executor& executor, const RowSet& rows, const Op& op) {
  if (rows.count() == 0) return;
  on_device(
      executor,
      [&]([[maybe_unused]] auto& e) {
        if constexpr (On != Where::gpu) cpu::reduce(e, rows, op);
      },
      [&]([[maybe_unused]] auto& e) {
        if constexpr (On != Where::cpu) gpu::Reduction<Op>::run(e, rows, op);
      });
}

/// Whether rows that lie side by side along `axis`, of the first array, are best summed together.
inline bool runs_across(const Axis& axis, Index step, Index length) {
  return axis.strides[0] == 1 && axis.extent > 1 && (step != 1 || length == 1);
}

}  // namespace twinkern
