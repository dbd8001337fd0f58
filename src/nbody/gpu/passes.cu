#include "exec/map.cuh"
#include "nbody/direct/one_sided.hpp"
#include "nbody/direct/pairs.hpp"
#include "nbody/passes.hpp"
#include "nbody/steps/hermite.hpp"
#include "nbody/steps/leapfrog.hpp"
#include "nbody/steps/radau.hpp"
#include "nbody/tree/cells.hpp"
#include "nbody/tree/errors.hpp"

namespace twinkern::gpu {

using namespace jobs::nbody;

#define TWINKERN_PASSES_IN(T)                                                             \
  template void map(Executor&, const Box&, const Pack<T>&);                               \
  template void map(Executor&, const Box&, const GatherSubset<T>&);                       \
  template void map(Executor&, const Box&, const AddExternal<T>&);                        \
  template void map(Executor&, const Box&, const Narrow<T>&);                             \
  template void map(Executor&, const Box&, const Reorder<T>&);                            \
  template void map(Executor&, const Box&, const SumUp<T>&);                              \
  template void map(Executor&, const Box&, const MakeCells<T>&);                          \
  template void map(Executor&, const Box&, const leapfrog::Drift<T>&);                    \
  template void find_maxima(Executor&, const Box&, const leapfrog::Kick<T>&, Maxima<1>*); \
  template void find_maxima(Executor&, const Box&, const Inspect<T>&, Maxima<3>*);        \
  template void find_maxima(Executor&, const Box&, const Extent<T>&, Maxima<1>*);         \
  template void find_maxima(Executor&, const Box&, const Unpack<T>&, Maxima<1>*);         \
  template void find_maxima(Executor&, const Box&, const Advance<T>&, Maxima<1>*)

TWINKERN_PASSES_IN(float);
TWINKERN_PASSES_IN(double);

template void find_maxima(Executor&, const Box&, const Heaviest&, Maxima<1>*);
template void map(Executor&, const Box&, const AddLanes&);
template void map(Executor&, const Box&, const ScatterSubset&);
template void map(Executor&, const Box&, const Link&);
template void map(Executor&, const Box&, const ChooseLeaves&);

template void find_maxima(Executor&, const Box&, const leapfrog::Earliest&, Maxima<2>*);
template void find_maxima(Executor&, const Box&, const hermite::Earliest&, Maxima<1>*);
template void map(Executor&, const Box&, const hermite::Predict&);
template void map(Executor&, const Box&, const hermite::PullExternally&);
template void find_maxima(Executor&, const Box&, const hermite::Correct&, Maxima<1>*);

template void find_maxima(Executor&, const Box&, const radau::From<radau::Begin>&, Maxima<2>*);
template void find_maxima(Executor&, const Box&, const radau::From<radau::Guess>&, Maxima<2>*);
template void find_maxima(Executor&, const Box&, const radau::From<radau::Refine>&, Maxima<2>*);
template void find_maxima(Executor&, const Box&, const radau::From<radau::Finish>&, Maxima<2>*);

}  // namespace twinkern::gpu
