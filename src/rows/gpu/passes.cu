#include "exec/map.cuh"
#include "rows/overflow_trap.hpp"
#include "rows/parts.hpp"
#include "rows/polynomial_passes.hpp"

namespace twinkern::gpu {

using namespace jobs::rows;

template void map(Executor&, const Box&, const TrapOverflow&);
template void map(Executor&, const Box&, const SpreadGaps&);

template void map(Executor&, const Box&, const LoadDeviations<std::uint8_t>&);
template void map(Executor&, const Box&, const LoadDeviations<std::uint16_t>&);
template void map(Executor&, const Box&, const LoadDeviations<std::uint32_t>&);
template void map(Executor&, const Box&, const LoadDeviations<std::uint64_t>&);
template void map(Executor&, const Box&, const LoadDeviations<Float16>&);
template void map(Executor&, const Box&, const LoadDeviations<BFloat16>&);
template void map(Executor&, const Box&, const LoadDeviations<float>&);
template void map(Executor&, const Box&, const LoadDeviations<double>&);
template void map(Executor&, const Box&, const LoadDeviations<Complex<float>>&);
template void map(Executor&, const Box&, const LoadDeviations<Complex<double>>&);
template void map(Executor&, const Box&, const StoreResiduals<float>&);
template void map(Executor&, const Box&, const StoreResiduals<double>&);
template void map(Executor&, const Box&, const StoreResiduals<Complex<float>>&);
template void map(Executor&, const Box&, const StoreResiduals<Complex<double>>&);
template void map(Executor&, const Box&, const GramPolynomials&);
template void map(Executor&, const Box&, const ScaleCoefficients&);
template void map(Executor&, const Box&, const SubtractCombination&);
template void map(Executor&, const Box&, const StartBasis&);
template void map(Executor&, const Box&, const NormaliseAndRaise&);
template void map(Executor&, const Box&, const MergeSegments&);
template void find_maxima(Executor&, const Box&, const LargestMagnitude&, Maxima<1>*);

}  // namespace twinkern::gpu
