#include "exec/map.cuh"
#include "poisson/assembly.hpp"
#include "poisson/gpu/visit.cuh"
#include "poisson/varying/galerkin.hpp"

namespace twinkern::gpu {

template void map(Executor&, const Box&, const jobs::poisson::StoreFinest&);
template void map(Executor&, const Box&, const jobs::poisson::InvertDiagonal&);
template void map(Executor&, const Box&, const jobs::poisson::FindShares&);
template void map(Executor&, const Box&, const jobs::poisson::MultiplyOut&);

}  // namespace twinkern::gpu

namespace twinkern::jobs::poisson {

TWINKERN_VISIT(Assemble<float, 2, true>);
TWINKERN_VISIT(Assemble<float, 3, true>);
TWINKERN_VISIT(Assemble<double, 2, true>);
TWINKERN_VISIT(Assemble<double, 3, true>);
TWINKERN_VISIT(Residual<float, 2, true>);
TWINKERN_VISIT(Residual<float, 3, true>);
TWINKERN_VISIT(Residual<double, 2, true>);
TWINKERN_VISIT(Residual<double, 3, true>);
TWINKERN_VISIT(Relax<FinestLevel<float, 2>>);
TWINKERN_VISIT(Relax<FinestLevel<float, 3>>);
TWINKERN_VISIT(Relax<FinestLevel<double, 2>>);
TWINKERN_VISIT(Relax<FinestLevel<double, 3>>);
TWINKERN_VISIT(Relax<CoarseLevel<2>>);
TWINKERN_VISIT(Relax<CoarseLevel<3>>);
TWINKERN_VISIT(Gather<false>);
TWINKERN_VISIT(Gather<true>);
TWINKERN_VISIT(ProlongAxis<false, false>);
TWINKERN_VISIT(ProlongAxis<false, true>);
TWINKERN_VISIT(ProlongAxis<true, false>);
TWINKERN_VISIT(ProlongAxis<true, true>);
TWINKERN_VISIT(Products<2>);
TWINKERN_VISIT(Products<3>);
TWINKERN_VISIT(Step);

}  // namespace twinkern::jobs::poisson
