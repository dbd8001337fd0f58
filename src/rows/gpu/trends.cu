#include "reduce/gpu/reduce.cuh"
#include "rows/trends.hpp"

namespace twinkern::gpu {

using namespace jobs::rows;

template struct Reduction<LevelRemoval<std::uint8_t>>;
template struct Reduction<LevelRemoval<std::uint16_t>>;
template struct Reduction<LevelRemoval<std::uint32_t>>;
template struct Reduction<LevelRemoval<std::uint64_t>>;
template struct Reduction<LevelRemoval<Float16>>;
template struct Reduction<LevelRemoval<BFloat16>>;
template struct Reduction<LevelRemoval<float>>;
template struct Reduction<OverflowSafe<LevelRemoval<double>>>;
template struct Reduction<LevelRemoval<Complex<float>>>;
template struct Reduction<OverflowSafe<LevelRemoval<Complex<double>>>>;

template struct Reduction<LineRemoval<std::uint8_t>>;
template struct Reduction<LineRemoval<std::uint16_t>>;
template struct Reduction<LineRemoval<std::uint32_t>>;
template struct Reduction<LineRemoval<std::uint64_t>>;
template struct Reduction<LineRemoval<Float16>>;
template struct Reduction<LineRemoval<BFloat16>>;
template struct Reduction<LineRemoval<float>>;
template struct Reduction<OverflowSafe<LineRemoval<double>>>;
template struct Reduction<LineRemoval<Complex<float>>>;
template struct Reduction<OverflowSafe<LineRemoval<Complex<double>>>>;

}  // namespace twinkern::gpu
