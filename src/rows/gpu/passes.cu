#include "exec/map.cuh"
#include "rows/overflow_trap.hpp"

namespace twinkern::gpu {

template void map(Executor&, const Box&, const jobs::rows::TrapOverflow&);

}  // namespace twinkern::gpu
