#include "exec/parallel.hpp"

#include "cpu/threads.hpp"

namespace twinkern {

void run_in_parallel(Executor& executor, Index count, Index grain,
                     const std::function<void(Index, Index)>& body) {
  const Index pieces = ceil_div(count, grain);
  const auto run = [&](Index piece, bool on_caller) {
    body(piece * grain, min(count, (piece + 1) * grain));
    if (on_caller) executor.report(static_cast<double>(piece + 1) / static_cast<double>(pieces));
  };
  if (executor.threads() > 1) return cpu::run_pieces(executor.threads(), pieces, std::cref(run));
  for (Index piece = 0; piece < pieces; ++piece) run(piece, true);
}

}  // namespace twinkern
