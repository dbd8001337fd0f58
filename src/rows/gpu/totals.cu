#include "reduce/gpu/reduce.cuh"
#include "rows/exact.hpp"

namespace twinkern::gpu {

using namespace jobs::rows;

// Only rows of more than 2^31 samples need these 128-bit sums.
template <>
constexpr bool packable<IntegerTotal<std::uint32_t>> = false;

template struct Reduction<IntegerTotal<std::uint8_t>>;
template struct Reduction<IntegerTotal<std::uint16_t>>;
template struct Reduction<IntegerTotal<std::uint32_t, std::uint64_t>>;
template struct Reduction<IntegerTotal<std::uint32_t>>;
template struct Reduction<IntegerTotal<std::uint64_t>>;

template struct Reduction<GpuExtreme<std::uint8_t, false>>;
template struct Reduction<GpuExtreme<std::uint16_t, false>>;
template struct Reduction<GpuExtreme<std::uint16_t, true>>;
template struct Reduction<GpuExtreme<std::uint32_t, true>>;
template struct Reduction<GpuExtreme<std::uint64_t, true>>;
template struct Reduction<ComplexExtreme<Complex<float>>>;
template struct Reduction<ComplexExtreme<Complex<double>>>;

}  // namespace twinkern::gpu
