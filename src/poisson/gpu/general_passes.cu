#include "exec/map.cuh"
#include "poisson/gpu/visit.cuh"
#include "poisson/operator/general/islands.hpp"
#include "poisson/operator/general/matching.hpp"

namespace twinkern::gpu {

using namespace jobs::poisson;

template void find_maxima(Executor&, const Box&, const Range&, Maxima<4>*);
template void find_maxima(Executor&, const Box&, const SumIslands&, Maxima<1>*);
template void map(Executor&, const Box&, const MarkLinks&);
template void map(Executor&, const Box&, const ShiftStretch&);
template void map(Executor&, const Box&, const StartGroups<LatticeGraph>&);
template void map(Executor&, const Box&, const StartGroups<SparseGraph>&);
template void map(Executor&, const Box&, const ChoosePartner<LatticeGraph>&);
template void map(Executor&, const Box&, const ChoosePartner<SparseGraph>&);
template void map(Executor&, const Box&, const MergePartners&);
template void map(Executor&, const Box&, const NumberRoots&);
template void map(Executor&, const Box&, const ScanCounts&);
template void map(Executor&, const Box&, const SumAggregates<LatticeGraph>&);
template void map(Executor&, const Box&, const SumAggregates<SparseGraph>&);
template void map(Executor&, const Box&, const NameParents&);

}  // namespace twinkern::gpu

namespace twinkern::jobs::poisson {

TWINKERN_VISIT(StoreStencil);
TWINKERN_VISIT(StoreSource<2>);
TWINKERN_VISIT(StoreSource<3>);
TWINKERN_VISIT(StoreGuess<2>);
TWINKERN_VISIT(StoreGuess<3>);
TWINKERN_VISIT(GeneralResidual<float, 2>);
TWINKERN_VISIT(GeneralResidual<float, 3>);
TWINKERN_VISIT(GeneralResidual<double, 2>);
TWINKERN_VISIT(GeneralResidual<double, 3>);
TWINKERN_VISIT(FirstSweep<2>);
TWINKERN_VISIT(FirstSweep<3>);
TWINKERN_VISIT(Relax<GeneralLevel<float, 2>>);
TWINKERN_VISIT(Relax<GeneralLevel<float, 3>>);
TWINKERN_VISIT(Relax<GeneralLevel<double, 2>>);
TWINKERN_VISIT(Relax<GeneralLevel<double, 3>>);
TWINKERN_VISIT(Products<GeneralLevel<float, 2>>);
TWINKERN_VISIT(Products<GeneralLevel<float, 3>>);

}  // namespace twinkern::jobs::poisson
