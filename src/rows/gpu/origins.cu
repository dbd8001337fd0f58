/// The search for each row's first sample that is not NaN. It nearly always ends at once, but a row may have
/// none, so rows that are few get many threads each.
#include <bit>

#include "reduce/gpu/common.cuh"
#include "rows/kernels.hpp"

namespace twinkern::jobs::rows {
namespace {

using namespace gpu;

constexpr int most_threads = 1024;
constexpr int batch = 8;

/// Searches from `begin` up to `end`, in the rows where earlier launches have found nothing.
template <class T>
__global__ void __launch_bounds__(most_threads)
    origins_kernel(Index first_block, AnyRows rows, int lanes, Index begin, Index end) {
  __shared__ unsigned long long earliest[most_threads];
  follow_previous();
  const int block_rows = static_cast<int>(blockDim.x) / lanes;
  const bool across = abs(rows.x.strides.inner) < abs(rows.x.strides.step);
  const int column = across ? thread_index() % block_rows : thread_index() / lanes;
  const int lane = across ? thread_index() / block_rows : thread_index() % lanes;
  const Index row = (first_block + blockIdx.x) * block_rows + column;
  const auto [outer, inner] = divide(min(row, rows.set.count() - 1), rows.set.inner);
  const auto sample = [&, from = &rows.x.at<const T>(outer, inner)](Index i) {
    return from[min(i, rows.set.length - 1) * rows.x.strides.step];
  };
  T origin = begin == 0 ? sample(0) : rows.out.at<T>(outer, inner);
  if (lane == 0) earliest[column] = end;
  const bool searches = Samples<T>::missing(origin);
  __syncthreads();
  const Index step = Index{batch} * lanes;
  // Threads stop once they are past what another has found.
  for (Index i = begin + lane; searches && i < static_cast<Index>(atomicAdd(&earliest[column], 0));
       i += step) {
    T values[batch];
#pragma unroll
    for (int k = 0; k < batch; ++k) values[k] = sample(i + k * lanes);
    int found = batch;
#pragma unroll
    for (int k = batch - 1; k >= 0; --k) found = Samples<T>::missing(values[k]) ? found : k;
    if (found < batch) atomicMin(&earliest[column], i + found * lanes);
  }
  __syncthreads();
  if (lane != 0 || row >= rows.set.count()) return;
  if (searches) origin = sample(static_cast<Index>(earliest[column]));
  rows.out.at<T>(outer, inner) = origin;
}

}  // namespace

void find_origins_on_gpu(Executor& executor, const AnyRows& rows) {
  const Index count = rows.set.count();
  const Index spare =
      executor.gpu().properties().multiprocessors * Index{most_threads} / rows.set.count_in_all_layers();
  const Index lanes = min<Index>(power_of_two_below(min(spare, rows.set.length / (4 * batch))), most_threads);
  const Index threads = max<Index>(lanes, 256);
  const Index stretch = min(rows.set.length, waits_per_launch(executor.gpu().properties()) * batch * lanes);
  const Index block_rows = threads / lanes;
  const auto bytes = static_cast<double>(block_rows * stretch * size_of(rows.dtype));
  with_floating_type(rows.dtype, [&]<class T>(T) {
    for (Index begin = 0; begin < rows.set.length; begin += stretch) {
      launch_layers(executor, rows.set, origins_kernel<T>,
                    {ceil_div(count * lanes, threads), static_cast<int>(threads), {bytes}, 0, 1, true}, rows,
                    static_cast<int>(lanes), begin, min(begin + stretch, rows.set.length));
    }
  });
}

}  // namespace twinkern::jobs::rows
