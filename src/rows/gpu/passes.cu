#include "exec/map.cuh"
#include "rows/overflow_trap.hpp"
#include "rows/parts.hpp"
#include "rows/polynomial_passes.hpp"

namespace twinkern::gpu {

using namespace jobs::rows;

template void map(Executor&, const Box&, const TrapOverflow&);
template void map(Executor&, const Box&, const SpreadGaps&);

template void map(Executor&, const Box&, const LoadDeviations&);
template void map(Executor&, const Box&, const ChebyshevMixture&);
template void map(Executor&, const Box&, const GramPolynomials&);
template void map(Executor&, const Box&, const ScaleCoefficients&);
template void map(Executor&, const Box&, const SubtractCombination&);
template void map(Executor&, const Box&, const StartBasis&);
template void map(Executor&, const Box&, const NormaliseAndRaise&);
template void map(Executor&, const Box&, const MergeSegments&);
template void find_maxima(Executor&, const Box&, const Reach&, Maxima<2>*);

}  // namespace twinkern::gpu
