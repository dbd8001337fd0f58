#include "cpu/cores.hpp"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <thread>
#include <vector>

#include "base/cgroup.hpp"

namespace twinkern::cpu {
namespace {

std::atomic<int> known_threads = 0;

/// Empty unless an OpenMP runtime is loaded and binds its threads.
std::optional<cpu_set_t> openmp_places() {
  if (std::getenv("OMP_PROC_BIND") == nullptr && std::getenv("OMP_PLACES") == nullptr) return {};
  void* runtime = dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD);
  const auto find = [&](const char* name) {
    return dlsym(runtime != nullptr ? runtime : RTLD_DEFAULT, name);
  };
  const auto count_places = reinterpret_cast<int (*)()>(find("omp_get_num_places"));
  const auto count_cores = reinterpret_cast<int (*)(int)>(find("omp_get_place_num_procs"));
  const auto list_cores = reinterpret_cast<void (*)(int, int*)>(find("omp_get_place_proc_ids"));
  if (count_places == nullptr || count_cores == nullptr || list_cores == nullptr || count_places() == 0)
    return {};
  cpu_set_t all;
  CPU_ZERO(&all);
  for (int place = 0; place < count_places(); ++place) {
    std::vector<int> cores(count_cores(place));
    list_cores(place, cores.data());
    for (const int core : cores) CPU_SET(core, &all);
  }
  return all;
}

int count_cores() {
  cpu_set_t mask;
  if (const auto places = openmp_places()) return CPU_COUNT(&*places);
  if (sched_getaffinity(0, sizeof(mask), &mask) == 0) return CPU_COUNT(&mask);
  return static_cast<int>(std::thread::hardware_concurrency());
}

int count_threads() {
  // Of a list, the first number is that of the outermost level.
  const char* setting = std::getenv("OMP_NUM_THREADS");
  const long asked = setting != nullptr ? std::strtol(setting, nullptr, 10) : 0;
  const double threads = asked > 0 ? static_cast<double>(asked)
                                   : std::min<double>(count_cores(), std::ceil(cgroup_limits().cpus));
  return static_cast<int>(std::clamp<double>(threads, 1, most_threads));
}

}  // namespace

int default_threads(bool anew) {
  if (const int known = known_threads.load(std::memory_order_relaxed); known > 0 && !anew) return known;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { known_threads = 0; });
  return known_threads = count_threads();
}

void undo_openmp_binding() {
  if (const auto places = openmp_places()) sched_setaffinity(0, sizeof(*places), &*places);
}

}  // namespace twinkern::cpu
