/// The ranks work in rounds. Each gets an equal share of the parts that are left, and stops when the quickest
/// should have finished its own. So none waits long for a slow one.
#include "nbody/direct/sharing.hpp"

#include <numeric>

namespace twinkern::jobs::nbody {
namespace {

constexpr Index tasks_of_thread = 16;               ///< In a part, so that its threads end together.
constexpr Index least_parts = 8, most_parts = 256;  ///< For each rank. Fewer do not repay the rounds.

/// For each rank. GPUs are alike, and need all their tasks at once.
Index count_parts(Executor& executor, const Ranks& ranks, Index tasks) {
  if (ranks.count == 1 || tasks < ranks.count * least_parts * tasks_of_thread) return 1;
  executor.commit();  // The other ranks would not start again with this one.
  std::uint64_t threads = executor.on_gpu() ? tasks : executor.threads();
  ranks.add_up(&threads, 1);
  const Index parts = min(tasks / (static_cast<Index>(threads) * tasks_of_thread), most_parts);
  return parts < least_parts ? 1 : parts;
}

}  // namespace

void share_tasks(Executor& executor, const Ranks& ranks, Index tasks,
                 const std::function<void(int, int)>& work) {
  const auto parts = static_cast<int>(ranks.count * count_parts(executor, ranks, tasks));
  if (parts == ranks.count) return work(ranks.rank, parts);
  std::vector<int> left(parts);
  std::iota(left.begin(), left.end(), 0);
  const auto share_of = [&](int rank) { return left.begin() + std::ssize(left) * rank / ranks.count; };
  for (std::chrono::nanoseconds allowed = std::chrono::milliseconds(2); !left.empty();) {
    // For each rank, the parts that it has done, and then the nanoseconds that each took.
    std::vector<std::uint64_t> news(Index{2} * ranks.count);
    const auto start = std::chrono::steady_clock::now();
    Index done = 0;
    for (auto part = share_of(ranks.rank); part != share_of(ranks.rank + 1); ++part) {
      const Executor::Stage stage(executor,
                                  static_cast<double>(parts - std::ssize(left) + done * ranks.count), parts);
      work(*part, parts);
      const std::chrono::nanoseconds spent = std::chrono::steady_clock::now() - start;
      news[ranks.rank] = ++done;
      news[ranks.count + ranks.rank] = spent.count() / done;
      if (spent >= allowed) break;
    }
    ranks.add_up(news.data(), std::ssize(news));
    std::vector<int> next;
    std::uint64_t quickest = ~std::uint64_t{0};
    for (int rank = 0; rank < ranks.count; ++rank) {
      next.insert(next.end(), share_of(rank) + static_cast<Index>(news[rank]), share_of(rank + 1));
      if (news[rank] > 0) quickest = min(quickest, news[ranks.count + rank]);
    }
    left = std::move(next);
    allowed = std::chrono::nanoseconds(quickest) * ceil_div(std::ssize(left), ranks.count);
  }
}

}  // namespace twinkern::jobs::nbody
