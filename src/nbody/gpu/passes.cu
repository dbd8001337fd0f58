#include "gpu/map.cuh"
#include "nbody/passes.hpp"

namespace twinkern::gpu {

using namespace jobs::nbody;

template void map(Executor&, const Box&, const Pack<float>&);
template void find_maxima(Executor&, const Box&, const Inspect<float>&, Maxima<3>*);
template void find_maxima(Executor&, const Box&, const Extent<float>&, Maxima<1>*);
template void find_maxima(Executor&, const Box&, const Unpack<float>&, Maxima<1>*);
template void find_maxima(Executor&, const Box&, const Advance<float>&, Maxima<1>*);

template void map(Executor&, const Box&, const Pack<double>&);
template void find_maxima(Executor&, const Box&, const Inspect<double>&, Maxima<3>*);
template void find_maxima(Executor&, const Box&, const Extent<double>&, Maxima<1>*);
template void find_maxima(Executor&, const Box&, const Unpack<double>&, Maxima<1>*);
template void find_maxima(Executor&, const Box&, const Advance<double>&, Maxima<1>*);

}  // namespace twinkern::gpu
