#include "gpu/map.cuh"
#include "gpu/reduce.cuh"
#include "poisson/passes.hpp"

namespace twinkern::gpu {

namespace poisson = jobs::poisson;

template void find_maxima(Executor&, const Box&, const poisson::Largest&, Maxima<1>*);
template void map(Executor&, const Box&, const poisson::SetWalls&);
template void map(Executor&, const Box&, const poisson::Residual<float>&);
template void map(Executor&, const Box&, const poisson::Residual<double>&);
template void map(Executor&, const Box&, const poisson::Correct<float>&);
template void map(Executor&, const Box&, const poisson::Correct<double>&);
template struct Reduction<poisson::SumOfSquares<float>>;
template struct Reduction<poisson::SumOfSquares<double>>;

}  // namespace twinkern::gpu
