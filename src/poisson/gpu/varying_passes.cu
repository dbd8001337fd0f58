#include "exec/map.cuh"
#include "poisson/gpu/relax_tiles.cuh"
#include "poisson/gpu/visit.cuh"
#include "poisson/operator/assembly.hpp"
#include "poisson/operator/varying/galerkin.hpp"

namespace twinkern::gpu {

template void map(Executor&, const Box&, const jobs::poisson::StoreFinest&);
template void map(Executor&, const Box&, const jobs::poisson::InvertDiagonal&);
template void map(Executor&, const Box&, const jobs::poisson::FindShares&);
template void map(Executor&, const Box&, const jobs::poisson::GalerkinProduct&);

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
TWINKERN_TILES(FinestLevel<float, 2>);
TWINKERN_VISIT(Relax<FinestLevel<float, 3>, true>);
TWINKERN_VISIT(Relax<FinestLevel<float, 3>>);
TWINKERN_VISIT(Relax<FinestLevel<double, 2>>);
TWINKERN_VISIT(Relax<FinestLevel<double, 3>>);
TWINKERN_TILES(CoarseLevel<2>);
TWINKERN_VISIT(Relax<CoarseLevel<3>, true>);
TWINKERN_VISIT(Relax<CoarseLevel<3>>);
TWINKERN_VISIT(RestrictAxis<false>);
TWINKERN_VISIT(RestrictAxis<true>);
TWINKERN_VISIT(ProlongAxis<false, false>);
TWINKERN_VISIT(ProlongAxis<false, true>);
TWINKERN_VISIT(ProlongAxis<true, false>);
TWINKERN_VISIT(ProlongAxis<true, true>);
TWINKERN_VISIT(Products<FinestLevel<float, 2>>);
TWINKERN_VISIT(Products<FinestLevel<float, 3>>);
TWINKERN_VISIT(ChooseStep);
TWINKERN_VISIT(Step);

}  // namespace twinkern::jobs::poisson
