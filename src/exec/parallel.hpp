/// Loops on a call's CPU threads.
#pragma once

#include <functional>

#include "cpu/instruction_sets.hpp"
#include "exec/executor.hpp"

namespace twinkern {

void run_in_parallel(Executor& executor, Index count, Index grain,
                     const std::function<void(Index, Index)>& body);

/// Calls `body(begin, end)` on pieces of [0, count) that are `grain` long, on the executor's threads, and
/// reports progress between them. A piece should take from some microseconds to a tenth of a second.
template <class Body>
void parallel_for(Executor& executor, Index count, Index grain, const Body& body) {
  if (count > grain) {
    run_in_parallel(executor, count, grain, std::cref(body));
  } else if (count > 0) {
    body(0, count);
  }
}

}  // namespace twinkern
