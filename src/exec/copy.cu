#include "exec/copy.hpp"
#include "exec/map.cuh"

namespace twinkern::gpu {

template void map(Executor&, const Box&, const CopyPass<std::uint8_t>&);
template void map(Executor&, const Box&, const CopyPass<std::uint16_t>&);
template void map(Executor&, const Box&, const CopyPass<std::uint32_t>&);
template void map(Executor&, const Box&, const CopyPass<std::uint64_t>&);
template void map(Executor&, const Box&, const CopyPass<Float16>&);
template void map(Executor&, const Box&, const CopyPass<BFloat16>&);
template void map(Executor&, const Box&, const CopyPass<float>&);
template void map(Executor&, const Box&, const CopyPass<double>&);
template void map(Executor&, const Box&, const CopyPass<Complex<float>>&);
template void map(Executor&, const Box&, const CopyPass<Complex<double>>&);

}  // namespace twinkern::gpu
