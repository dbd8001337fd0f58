/// Variances of rows that are summed again about their means, without the host's help.
#pragma once

#include "exec/executor.hpp"
#include "reduce/ordered_sum.hpp"

namespace twinkern::jobs::rows {

/// Whether the retaking kernel would last only a few milliseconds even if every row were marked.
inline bool can_retake(const gpu::DeviceProperties& device, Index rows, Index length) {
  const Index rounds = ceil_div(length, 8 * chunk_length) * ceil_div(rows, device.multiprocessors);
  return static_cast<double>(rounds) * device.double_slowdown <= min(1024.0, device.launch_seconds * 1e5);
}

/// Reduces again each row whose result is -1: by `centre`, and then by `variance`.
template <class Op>
void retake_rows_on_gpu(Executor& executor, const RowSet& rows, const Op& centre, const Op& variance);

}  // namespace twinkern::jobs::rows
