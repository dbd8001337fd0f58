/// Each calling thread has a team of workers. Two things let teams share cores with other programs:
///
/// A loop has no barrier. The caller offers it to each worker, and withdraws the offers that have not been
/// taken by the time the work runs out, so it never waits for a worker that has had no core.
///
/// A thread that waits spins, since waking it would take longer than a small loop does. But once it has lost
/// its core while it spun, others want that core, and for a while it soon goes to sleep.
#include "cpu/threads.hpp"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <climits>
#include <deque>
#include <exception>
#include <system_error>
#include <thread>
#include <utility>

#include "cpu/cores.hpp"
#include "cpu/rounding.hpp"

namespace twinkern::cpu {
namespace {

using Word = std::atomic<std::uint32_t>;

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds;

constexpr microseconds spin_alone(3000), spin_in_contention(100), yield_interval(50);
/// A gap in a spin that is longer than an interrupt shows contention, which is then taken to last a while.
constexpr microseconds least_lost_time(500), contention_lasts(50'000);

/// Sleeps until woken, unless `word` has changed from `seen`. It may also wake for no reason.
void sleep_on(Word& word, std::uint32_t seen, std::uint32_t bit = 1) {
  syscall(SYS_futex, &word, FUTEX_WAIT_BITSET_PRIVATE, seen, nullptr, nullptr, bit);
}

/// Wakes the threads that sleep on `word` with one of `bits`.
void wake(Word& word, std::uint32_t bits = 1) {
  syscall(SYS_futex, &word, FUTEX_WAKE_BITSET_PRIVATE, INT_MAX, nullptr, nullptr, bits);
}

thread_local Clock::time_point contended_until;

/// False if `ready` stays false for as long as this thread should spin.
template <class Ready>
bool spin_until(const Ready& ready) {
  if (ready()) return true;
  const auto start = Clock::now();
  for (auto last = start, next_yield = start + yield_interval;;) {
    for (int i = 0; i < 32 && !ready(); ++i) {
#ifdef __x86_64__
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    }
    const auto now = Clock::now();
    if (now - std::exchange(last, now) > least_lost_time) contended_until = now + contention_lasts;
    if (ready()) return true;
    if (now - start > (now < contended_until ? spin_in_contention : spin_alone)) return false;
    if (now < next_yield) continue;
    std::this_thread::yield();
    next_yield = now + yield_interval;
  }
}

/// Thread i starts with piece i, and the caller is thread 0. A small problem that is repeated thus stays in
/// the same caches.
struct Loop {
  void run_from(Index piece, bool on_caller) {
    try {
      for (; piece < pieces && !failed.load(std::memory_order_relaxed); piece = take())
        body(piece, on_caller);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  }

  Index take() { return next.load(std::memory_order_relaxed) < pieces ? next++ : pieces; }

  const std::function<void(Index, bool)>& body;
  Index pieces;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  alignas(64) std::atomic<Index> next = 0;
};

class Team {
 public:
  Team() = default;
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  ~Team() {
    for (Worker& worker : workers_) settle(worker);
    post(dismissed, nullptr, workers_.size());
    for (Worker& worker : workers_) worker.thread.join();
  }

  void run(Loop& loop, Index threads) {
    // A progress callback may call the library while the workers are in a loop.
    const std::size_t helpers = busy_ ? 0 : recruit(threads - 1);
    const bool was_busy = std::exchange(busy_, true);
    loop.next.store(static_cast<Index>(helpers) + 1, std::memory_order_relaxed);
    post(offered, &loop, helpers);
    loop.run_from(0, true);
    for (std::size_t i = 0; i < helpers; ++i) {
      if (change(workers_[i].state, offered, idle)) loop.run_from(static_cast<Index>(i) + 1, true);
    }
    for (std::size_t i = 0; i < helpers; ++i) settle(workers_[i]);
    busy_ = was_busy;
  }

 private:
  enum State : std::uint32_t { idle, offered, working, awaited, dismissed };

  struct alignas(128) Worker {
    Word state = idle;
    std::atomic<bool> asleep = false;
    Loop* loop = nullptr;
    std::thread thread;
  };

  static std::uint32_t bit_of(std::size_t worker) { return 1U << min<std::size_t>(worker, 31); }

  static bool change(Word& state, std::uint32_t from, State to) {
    return state.load(std::memory_order_relaxed) == from && state.compare_exchange_strong(from, to);
  }

  /// Returns how many there are: fewer if the system gives no more threads.
  std::size_t recruit(std::size_t wanted) {
    while (workers_.size() < wanted) {
      Worker& worker = workers_.emplace_back();
      try {
        worker.thread = std::thread([this, &worker, number = workers_.size() - 1] { serve(worker, number); });
      } catch (const std::system_error&) {
        workers_.pop_back();
        return workers_.size();
      }
    }
    return wanted;
  }

  void post(State state, Loop* loop, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
      workers_[i].loop = loop;
      workers_[i].state.store(state, std::memory_order_release);
    }
    // A worker sets `asleep` and then reads its state, so one of the two sees what the other wrote.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    std::uint32_t sleepers = 0;
    for (std::size_t i = 0; i < count; ++i) sleepers |= workers_[i].asleep ? bit_of(i) : 0;
    if (sleepers == 0) return;
    ++alarm_;
    wake(alarm_, sleepers);
  }

  static void settle(Worker& worker) {
    if (spin_until([&] { return worker.state == idle; })) return;
    while (worker.state != idle) {
      change(worker.state, working, awaited);
      sleep_on(worker.state, awaited);
    }
  }

  void serve(Worker& worker, std::size_t number) {
    undo_openmp_binding();
    const DefaultRounding rounding;
    while (worker.state != dismissed) {
      if (!spin_until([&] { return worker.state != idle; })) {
        const std::uint32_t seen = alarm_;
        worker.asleep = true;
        if (worker.state == idle) sleep_on(alarm_, seen, bit_of(number));
        worker.asleep = false;
      }
      if (!change(worker.state, offered, working)) continue;
      worker.loop->run_from(static_cast<Index>(number) + 1, false);
      if (worker.state.exchange(idle) == awaited) wake(worker.state);
    }
  }

  std::deque<Worker> workers_;
  Word alarm_ = 0;
  bool busy_ = false;
};

thread_local std::unique_ptr<Team> team;

/// A forked child has none of the workers, so it must not wait for them, even to end the team.
void forget_team() { static_cast<void>(team.release()); }  // NOLINT(bugprone-unused-return-value)

}  // namespace

void run_pieces(int threads, Index pieces, const std::function<void(Index, bool)>& body) {
  if (!team) {
    [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, forget_team);
    team = std::make_unique<Team>();
  }
  Loop loop{body, pieces};
  team->run(loop, min<Index>(threads, pieces));
  if (loop.failure) std::rethrow_exception(loop.failure);
}

}  // namespace twinkern::cpu
