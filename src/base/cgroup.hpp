#pragma once

#include <limits>
#include <string>

namespace twinkern {

/// What a container or a batch system allows a process.
struct CgroupLimits {
  double cpus = std::numeric_limits<double>::infinity();
  double memory_bytes = std::numeric_limits<double>::infinity();
};

/// The least limits of the process's cgroup and of those above it, in version 1 or 2.
CgroupLimits cgroup_limits(const std::string& membership = "/proc/self/cgroup",
                           const std::string& root = "/sys/fs/cgroup");

}  // namespace twinkern
