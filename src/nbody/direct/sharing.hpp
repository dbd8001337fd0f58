/// Shares tasks among ranks whose cores differ in speed, or are slowed by other programs.
#pragma once

#include <functional>

#include "exec/executor.hpp"
#include "twinkern/nbody.hpp"

namespace twinkern::jobs::nbody {

/// Calls `work(part, parts)` for each part on one of the ranks. Which rank that is may differ from run to
/// run.
void share_tasks(Executor& executor, const Ranks& ranks, Index tasks,
                 const std::function<void(int, int)>& work);

}  // namespace twinkern::jobs::nbody
