/// The cores that this process may use.
#pragma once

namespace twinkern::cpu {

constexpr int most_threads = 1024;

/// OMP_NUM_THREADS, or else as many as the affinity mask and the cgroup's quota allow. They are looked up on
/// the first call, after a fork, and if `anew`.
int default_threads(bool anew = false);

/// With OMP_PROC_BIND, another library's OpenMP runtime binds the main thread to one core, and new threads
/// inherit that. This gives the calling thread all the cores that the runtime found.
void undo_openmp_binding();

}  // namespace twinkern::cpu
