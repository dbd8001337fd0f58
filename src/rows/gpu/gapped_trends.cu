#include "reduce/gpu/reduce.cuh"
#include "rows/trends.hpp"

namespace twinkern::gpu {

using namespace jobs::rows;

// Gaps in 16-bit formats are rare.
template <class T>
constexpr bool packable<GappedRemoval<T>> = std::is_same_v<T, float>;

template struct Reduction<GappedRemoval<Float16>>;
template struct Reduction<GappedRemoval<BFloat16>>;
template struct Reduction<GappedRemoval<float>>;
template struct Reduction<OverflowSafe<GappedRemoval<double>>>;
template struct Reduction<GappedRemoval<Complex<float>>>;
template struct Reduction<OverflowSafe<GappedRemoval<Complex<double>>>>;

}  // namespace twinkern::gpu
