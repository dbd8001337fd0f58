#include "exec/parallel.hpp"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <exception>

namespace twinkern {
namespace {

/// libgomp's child would otherwise wait for ever for workers that fork did not copy.
void release_workers_before_fork() {
  static const int registered =
      pthread_atfork([] { omp_pause_resource_all(omp_pause_hard); }, nullptr, nullptr);
  static_cast<void>(registered);
}

}  // namespace

int default_threads() { return omp_get_max_threads(); }

void run_in_parallel(Executor& executor, Index count, Index grain,
                     const std::function<void(Index, Index)>& body) {
  const Index pieces = ceil_div(count, grain);
  const auto run = [&](Index piece, bool reports) {
    body(piece * grain, std::min(count, (piece + 1) * grain));
    if (reports) executor.report(static_cast<double>(piece + 1) / static_cast<double>(pieces));
  };
  if (executor.threads() == 1) {
    for (Index piece = 0; piece < pieces; ++piece) run(piece, true);
    return;
  }

  release_workers_before_fork();
  std::atomic<Index> taken = 0;
  std::exception_ptr failure;
  // Always the whole team: libgomp ends and restarts threads when its size changes.
#pragma omp parallel num_threads(executor.threads())
  {
    const DefaultRounding rounding;
    try {
      // A thread's first piece is always the same, so a small problem that is repeated stays in its cache.
      for (Index piece = omp_get_thread_num(); piece < pieces; piece = omp_get_num_threads() + taken++) {
        run(piece, omp_get_thread_num() == 0);
      }
    } catch (...) {
      taken = pieces;
#pragma omp critical(twinkern_failure)
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace twinkern
