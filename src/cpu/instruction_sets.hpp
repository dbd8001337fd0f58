/// Compiles a loop once for each instruction set.
#pragma once

#include "base/numbers.hpp"

namespace twinkern::cpu {

InstructionSet best_instruction_set();

/// Allows the compiler to vectorise the loop that follows, whose iterations must be independent. No other
/// loop is vectorised, because g++ 12 fuses some multiplies and adds when it is left to choose.
#define TWINKERN_SIMD _Pragma("omp simd")

/// For a lambda that must be compiled into its caller.
#define TWINKERN_INLINED __attribute__((always_inline))

#ifdef __x86_64__
template <class F>
__attribute__((target("avx2,fma,bmi2,avx512f,avx512vl,avx512dq,avx512bw"), noinline)) void with_avx512(
    const F& f) {
  f();
}

template <class F>
__attribute__((target("avx2,fma,bmi2"), noinline)) void with_avx2(const F& f) {
  f();
}
#endif

/// Runs `f`, and all that is inlined into it, compiled for the given instruction set.
template <class F>
void with_instruction_set([[maybe_unused]] InstructionSet set, const F& f) {
#ifdef __x86_64__
  if (set == InstructionSet::avx512) return with_avx512(f);
  if (set == InstructionSet::avx2) return with_avx2(f);
#endif
  f();
}

}  // namespace twinkern::cpu
