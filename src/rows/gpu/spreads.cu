#include "gpu/reduce.cuh"
#include "rows/statistics.hpp"

namespace twinkern::gpu {

using namespace jobs::rows;

template struct Reduction<Spread<std::uint8_t, false>>;
template struct Reduction<Spread<std::uint16_t, false>>;
template struct Reduction<Spread<std::uint32_t, false>>;
template struct Reduction<Spread<std::uint64_t, false>>;
template struct Reduction<Spread<Float16, false>>;
template struct Reduction<Spread<BFloat16, false>>;
template struct Reduction<Spread<float, false>>;
template struct Reduction<OverflowSafe<Spread<double, false>>>;
template struct Reduction<Spread<Complex<float>, false>>;
template struct Reduction<OverflowSafe<Spread<Complex<double>, false>>>;

template struct Reduction<Spread<Float16, true>>;
template struct Reduction<Spread<BFloat16, true>>;
template struct Reduction<Spread<float, true>>;
template struct Reduction<OverflowSafe<Spread<double, true>>>;
template struct Reduction<Spread<Complex<float>, true>>;
template struct Reduction<OverflowSafe<Spread<Complex<double>, true>>>;

}  // namespace twinkern::gpu
