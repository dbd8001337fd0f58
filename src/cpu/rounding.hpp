#pragma once

#include <cfenv>

namespace twinkern {

/// Rounds to nearest and keeps subnormals on this thread, whatever the host program has switched on.
class DefaultRounding {
 public:
  DefaultRounding();
  DefaultRounding(const DefaultRounding&) = delete;
  DefaultRounding& operator=(const DefaultRounding&) = delete;
  ~DefaultRounding();

 private:
#ifdef __x86_64__
  unsigned saved_;
#else
  std::fenv_t saved_{};
#endif
};

}  // namespace twinkern
