#include "reduce/gpu/reduce.cuh"
#include "rows/statistics.hpp"

namespace twinkern::gpu {

using namespace jobs::rows;

template struct Reduction<Total<std::uint8_t>>;
template struct Reduction<Total<std::uint16_t>>;
template struct Reduction<Total<std::uint32_t>>;
template struct Reduction<Total<std::uint64_t>>;
template struct Reduction<Total<Float16>>;
template struct Reduction<Total<BFloat16>>;
template struct Reduction<Total<float>>;
template struct Reduction<OverflowSafe<Total<double>>>;
template struct Reduction<Total<Complex<float>>>;
template struct Reduction<OverflowSafe<Total<Complex<double>>>>;

template struct Reduction<IntegerTotal<std::uint8_t>>;
template struct Reduction<IntegerTotal<std::uint16_t>>;
template struct Reduction<IntegerTotal<std::uint32_t>>;
template struct Reduction<IntegerTotal<std::uint64_t>>;

template struct Reduction<Extreme<std::uint8_t>>;
template struct Reduction<Extreme<std::uint16_t>>;
template struct Reduction<Extreme<std::uint32_t>>;
template struct Reduction<Extreme<std::uint64_t>>;
template struct Reduction<Extreme<Float16>>;
template struct Reduction<Extreme<BFloat16>>;
template struct Reduction<Extreme<float>>;
template struct Reduction<Extreme<double>>;
template struct Reduction<Extreme<Complex<float>>>;
template struct Reduction<Extreme<Complex<double>>>;

}  // namespace twinkern::gpu
