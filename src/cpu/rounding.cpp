#include "cpu/rounding.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace twinkern {

#ifdef __x86_64__

// All arithmetic is SSE or AVX, so only MXCSR matters. fesetenv would also load the x87 unit's state, slowly.
DefaultRounding::DefaultRounding() : saved_(_mm_getcsr()) {
  if ((saved_ & ~_MM_EXCEPT_MASK) != _MM_MASK_MASK) _mm_setcsr(_MM_MASK_MASK);
}

DefaultRounding::~DefaultRounding() {
  if (_mm_getcsr() != saved_) _mm_setcsr(saved_);
}

#else

DefaultRounding::DefaultRounding() {
  std::fegetenv(&saved_);
  std::fesetenv(FE_DFL_ENV);
}

DefaultRounding::~DefaultRounding() { std::fesetenv(&saved_); }

#endif

}  // namespace twinkern
