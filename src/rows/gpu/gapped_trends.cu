#include "reduce/gpu/reduce.cuh"
#include "rows/trends.hpp"

namespace twinkern::gpu {

using namespace jobs::rows;

template struct Reduction<GappedLevel<GappedRemoval<float>>>;
template struct Reduction<GappedRemoval<float>>;
template struct Reduction<GappedRemoval<Complex<float>>>;
template struct Reduction<OverflowSafe<GappedRemoval<double>>>;
template struct Reduction<OverflowSafe<GappedRemoval<Complex<double>>>>;

}  // namespace twinkern::gpu
