#include "exec/map.cuh"
#include "poisson/derived/measures.hpp"
#include "poisson/gpu/visit.cuh"
#include "poisson/operator/assembly.hpp"
#include "poisson/operator/coarsest.hpp"
#include "poisson/operator/constant/transfers.hpp"
#include "reduce/gpu/reduce.cuh"

namespace twinkern::gpu {

template void find_maxima(Executor&, const Box&, const jobs::poisson::Extremes&, Maxima<2>*);
template void find_maxima(Executor&, const Box&, const jobs::poisson::Peaks&, Maxima<2>*);
template void map(Executor&, const Box&, const jobs::poisson::FieldAlong&);
template struct Reduction<jobs::poisson::SumOfRuns>;

}  // namespace twinkern::gpu

namespace twinkern::jobs::poisson {

TWINKERN_VISIT(PlaceElectrodes);
TWINKERN_VISIT(Assemble<float, 2, false>);
TWINKERN_VISIT(Assemble<float, 3, false>);
TWINKERN_VISIT(Assemble<double, 2, false>);
TWINKERN_VISIT(Assemble<double, 3, false>);
TWINKERN_VISIT(TakeGuess);
TWINKERN_VISIT(Shift);
TWINKERN_VISIT(EnergyAndCharges);
TWINKERN_VISIT(SolveCoarsest);
TWINKERN_VISIT(Correct<float>);
TWINKERN_VISIT(Correct<double>);
TWINKERN_VISIT(Residual<float, 2, false>);
TWINKERN_VISIT(Residual<float, 3, false>);
TWINKERN_VISIT(Residual<double, 2, false>);
TWINKERN_VISIT(Residual<double, 3, false>);
TWINKERN_VISIT(Restrict<2, false>);
TWINKERN_VISIT(Restrict<2, true>);
TWINKERN_VISIT(Restrict<3, false>);
TWINKERN_VISIT(Restrict<3, true>);
TWINKERN_VISIT(Prolong<2, false>);
TWINKERN_VISIT(Prolong<2, true>);
TWINKERN_VISIT(Prolong<3, false>);
TWINKERN_VISIT(Prolong<3, true>);

}  // namespace twinkern::jobs::poisson
