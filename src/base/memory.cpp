#include "base/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "base/cgroup.hpp"
#include "base/errors.hpp"

namespace twinkern {

Index host_memory() {
  static const Index bytes = [] {
    const Index installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return static_cast<Index>(min(cgroup_limits().memory_bytes, static_cast<double>(installed)));
  }();
  return bytes;
}

std::shared_ptr<void> allocate_host(const char* operation, Index bytes) {
  constexpr Index huge_page = 2 << 20;
  const Index alignment = bytes >= 2 * huge_page ? huge_page : 64;
  // Linux may promise more than it has, and kill the process on first use.
  void* data =
      bytes < host_memory() ? std::aligned_alloc(alignment, round_up(bytes + 1, alignment)) : nullptr;
  if (data == nullptr) {
    fail(Error::Kind::memory, operation, "out of memory: needs ", describe_bytes(static_cast<double>(bytes)),
         " more on the host; use a smaller input");
  }
  if (alignment == huge_page) madvise(data, bytes, MADV_HUGEPAGE);
  return {data, std::free};
}

}  // namespace twinkern
