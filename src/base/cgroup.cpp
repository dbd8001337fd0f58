#include "base/cgroup.hpp"

#include <algorithm>
#include <fstream>

namespace twinkern {
namespace {

/// The word of a file at `position`, or 0 unless that is a positive number. "max" and -1 stand for no limit.
double number_in(const std::string& path, int position = 0) {
  std::ifstream file(path);
  file.imbue(std::locale::classic());
  double number = 0;
  for (int i = 0; i <= position; ++i) {
    if (!(file >> number)) return 0;
  }
  return std::max(number, 0.0);
}

void lower(double& limit, double amount, double per = 1) {
  if (amount > 0 && per > 0) limit = std::min(limit, amount / per);
}

}  // namespace

CgroupLimits cgroup_limits(const std::string& membership, const std::string& root) {
  CgroupLimits limits;
  std::ifstream lines(membership);
  // Each line is "number:controllers:path", with no controllers in version 2.
  for (std::string number, controllers, path; std::getline(lines, number, ':') &&
                                              std::getline(lines, controllers, ':') &&
                                              std::getline(lines, path);) {
    const auto controls = [&](const std::string& name) {
      return ("," + controllers + ",").find("," + name + ",") != std::string::npos;
    };
    // A container may see only the end of the path, as the root.
    for (path += '/'; path.starts_with('/'); path.erase(path.rfind('/', path.size() - 2) + 1)) {
      const auto file = [&](const char* hierarchy, const char* name) {
        return std::string(root).append(hierarchy).append(path).append(name);
      };
      if (controllers.empty()) {
        lower(limits.cpus, number_in(file("", "cpu.max")), number_in(file("", "cpu.max"), 1));
        lower(limits.memory_bytes, number_in(file("", "memory.max")));
      }
      if (controls("cpu"))
        lower(limits.cpus, number_in(file("/cpu", "cpu.cfs_quota_us")),
              number_in(file("/cpu", "cpu.cfs_period_us")));
      if (controls("memory")) lower(limits.memory_bytes, number_in(file("/memory", "memory.limit_in_bytes")));
      if (path == "/") break;
    }
  }
  return limits;
}

}  // namespace twinkern
