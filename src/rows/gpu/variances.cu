#include "reduce/gpu/reduce.cuh"
#include "rows/gpu/retaking.cuh"
#include "rows/statistics.hpp"

namespace twinkern::gpu {

using namespace jobs::rows;

template <int Bytes>
constexpr bool packable_from<Total<float>, Bytes> = Bytes == 2;
template <int Bytes>
constexpr bool packable_from<Variance<float, false>, Bytes> = Bytes <= 2;

template struct Reduction<Total<float>>;
template struct Reduction<Total<std::uint64_t>>;
template struct Reduction<Total<Complex<float>>>;
template struct Reduction<OverflowSafe<Total<double>>>;
template struct Reduction<OverflowSafe<Total<Complex<double>>>>;
template struct Reduction<GappedLevel<Variance<float, true>>>;

template struct Reduction<Variance<float, false>>;
template struct Reduction<Variance<double, false>>;
template struct Reduction<Variance<std::uint64_t, false>>;
template struct Reduction<Variance<Complex<float>, false>>;
template struct Reduction<OverflowSafe<Variance<double, false>>>;

template struct Reduction<Variance<float, true>>;
template struct Reduction<Variance<double, true>>;
template struct Reduction<Variance<Complex<float>, true>>;
template struct Reduction<OverflowSafe<Variance<double, true>>>;
template struct Reduction<OverflowSafe<Variance<Complex<double>, true>>>;

}  // namespace twinkern::gpu

namespace twinkern::jobs::rows {

using Retaken = OverflowSafe<Variance<double, true>>;
template void retake_rows_on_gpu(Executor&, const RowSet&, const Retaken&, const Retaken&);

}  // namespace twinkern::jobs::rows
