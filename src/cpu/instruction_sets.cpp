#include "cpu/instruction_sets.hpp"

namespace twinkern::cpu {

InstructionSet best_instruction_set() {
#ifdef __x86_64__
  // Beside the vector extensions, what Highway compiles each target with.
  const bool avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  if (avx512) return InstructionSet::avx512;
  if (avx2) return InstructionSet::avx2;
#endif
  return InstructionSet::portable;
}

}  // namespace twinkern::cpu
