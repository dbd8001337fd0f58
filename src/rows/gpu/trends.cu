#include "reduce/gpu/reduce.cuh"
#include "rows/trends.hpp"

namespace twinkern::gpu {

using namespace jobs::rows;

template <int Bytes>
constexpr bool packable_from<LevelRemoval<float>, Bytes> = Bytes <= 2;
template <int Bytes>
constexpr bool packable_from<LineRemoval<float>, Bytes> = Bytes <= 2;

template struct Reduction<LevelRemoval<float>>;
template struct Reduction<LineRemoval<float>>;
template struct Reduction<LevelRemoval<Complex<float>>>;
template struct Reduction<OverflowSafe<LevelRemoval<double>>>;
template struct Reduction<OverflowSafe<LineRemoval<double>>>;

template struct Reduction<EitherRemoval<std::uint64_t>>;
template struct Reduction<EitherRemoval<Complex<float>>>;
template struct Reduction<OverflowSafe<EitherRemoval<Complex<double>>>>;

}  // namespace twinkern::gpu
