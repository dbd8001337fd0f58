#include "reduce/gpu/reduce.cuh"
#include "rows/statistics.hpp"

namespace twinkern::gpu {

using namespace jobs::rows;

template struct Reduction<Variance<std::uint8_t, false>>;
template struct Reduction<Variance<std::uint16_t, false>>;
template struct Reduction<Variance<std::uint32_t, false>>;
template struct Reduction<Variance<std::uint64_t, false>>;
template struct Reduction<Variance<Float16, false>>;
template struct Reduction<Variance<BFloat16, false>>;
template struct Reduction<Variance<float, false>>;
template struct Reduction<Variance<double, false>>;
template struct Reduction<Variance<Complex<double>, false>>;
template struct Reduction<OverflowSafe<Variance<double, false>>>;
template struct Reduction<Variance<Complex<float>, false>>;
template struct Reduction<OverflowSafe<Variance<Complex<double>, false>>>;

// Gaps in 16-bit formats are rare.
template <class T>
constexpr bool packable<Variance<T, true>> = std::is_same_v<T, float>;

template struct Reduction<Variance<Float16, true>>;
template struct Reduction<Variance<BFloat16, true>>;
template struct Reduction<Variance<float, true>>;
template struct Reduction<Variance<double, true>>;
template struct Reduction<Variance<Complex<double>, true>>;
template struct Reduction<OverflowSafe<Variance<double, true>>>;
template struct Reduction<Variance<Complex<float>, true>>;
template struct Reduction<OverflowSafe<Variance<Complex<double>, true>>>;

}  // namespace twinkern::gpu
