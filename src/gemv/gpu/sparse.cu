#include "exec/map.cuh"
#include "gemv/sparse_product.hpp"

namespace twinkern::gpu {

using namespace jobs::gemv;

template void map(Executor&, const Box&, const SumFullRuns<float, std::int32_t>&);
template void map(Executor&, const Box&, const SumFullRuns<float, std::int64_t>&);
template void map(Executor&, const Box&, const SumFullRuns<double, std::int32_t>&);
template void map(Executor&, const Box&, const SumFullRuns<double, std::int64_t>&);
template void map(Executor&, const Box&, const SumFullRuns<Complex<float>, std::int32_t>&);
template void map(Executor&, const Box&, const SumFullRuns<Complex<float>, std::int64_t>&);
template void map(Executor&, const Box&, const SumFullRuns<Complex<double>, std::int32_t>&);
template void map(Executor&, const Box&, const SumFullRuns<Complex<double>, std::int64_t>&);

template void map(Executor&, const Box&, const FinishRows<float, std::int32_t>&);
template void map(Executor&, const Box&, const FinishRows<float, std::int64_t>&);
template void map(Executor&, const Box&, const FinishRows<double, std::int32_t>&);
template void map(Executor&, const Box&, const FinishRows<double, std::int64_t>&);
template void map(Executor&, const Box&, const FinishRows<Complex<float>, std::int32_t>&);
template void map(Executor&, const Box&, const FinishRows<Complex<float>, std::int64_t>&);
template void map(Executor&, const Box&, const FinishRows<Complex<double>, std::int32_t>&);
template void map(Executor&, const Box&, const FinishRows<Complex<double>, std::int64_t>&);

}  // namespace twinkern::gpu
