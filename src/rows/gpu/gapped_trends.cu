#include "reduce/gpu/reduce.cuh"
#include "rows/trends.hpp"

namespace twinkern::gpu {

using namespace jobs::rows;

// Gaps in complex numbers are rare.
template <>
constexpr bool held_whole<GappedRemoval<Complex<float>>> = false;
template <>
constexpr bool held_whole<OverflowSafe<GappedRemoval<Complex<double>>>> = false;

template struct Reduction<GappedLevel<GappedRemoval<float>>>;
template struct Reduction<GappedRemoval<float>>;
template struct Reduction<GappedRemoval<Complex<float>>>;
template struct Reduction<OverflowSafe<GappedRemoval<double>>>;
template struct Reduction<OverflowSafe<GappedRemoval<Complex<double>>>>;

}  // namespace twinkern::gpu
