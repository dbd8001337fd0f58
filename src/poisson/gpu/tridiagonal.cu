/// The tridiagonal systems of the direct solver. A block takes a stretch of the ring for a few modes, and keeps
/// its shorter rings in shared memory. If that is the whole ring, each value is read and written once.
#include <cstdlib>
#include "gpu/launch.cuh"
#include "poisson/direct/team.hpp"
#include "poisson/direct/tridiagonal.hpp"

namespace twinkern::jobs::poisson {
namespace {

constexpr int most_threads = 512;

using Piece = Elimination<double>;

struct Stretches {
  int segments, modes_log2;  ///< Of a block.
  Index per_ring, mode_groups, modes;
};

/// The pieces of one mode's shorter ring, in shared memory. Each becomes its node's row, and then its solution.
struct SharedRing {
  double* values;
  int stride, part_stride;

  __device__ double& at(int i, int part) const { return values[i * stride + part * part_stride]; }
  __device__ Piece load(int i) const { return {at(i, 0), at(i, 1), at(i, 2), at(i, 3), at(i, 4)}; }
  __device__ void store(int i, const Piece& piece) const {
    at(i, 0) = piece.link, at(i, 1) = piece.sink, at(i, 2) = piece.source;
    at(i, 3) = piece.own_sink, at(i, 4) = piece.own_source;
  }
  __device__ double& solution(int i) const { return at(i, 0); }

  /// Joins `count` pieces that are `step` apart, and leaves the result in place of the first.
  __device__ Piece condense(int first, int count, int step) const {
    Piece whole = load(first), next = load(count > 1 ? first + step : first);
    for (int j = 1, i = first + step; j < count; ++j, i += step) {
      const Piece piece = next;
      next = load(j + 1 < count ? i + step : i);
      const Piece::Row row = whole.append(piece);
      at(i, 0) = row.constant, at(i, 1) = row.to_first, at(i, 2) = row.to_next;
    }
    store(first, whole);
    return whole;
  }

  __device__ void substitute(int first, int count, int step, double u_first, double u) const {
#pragma unroll 4
    for (int i = first + (count - 1) * step; i > first; i -= step)
      solution(i) = u = fma(at(i, 2), u, fma(at(i, 1), u_first, at(i, 0)));
  }
};

template <Sweep Kind>
__global__ void __launch_bounds__(most_threads, 2)
    ring_kernel(Index first_block, GridRing ring, ReducedRing reduced, Stretches stretches) {
  gpu::follow_previous();
  // The second sweep starts where the first has left values in the cache.
  const Index block = first_block + blockIdx.x;
  const auto [upper, group] = gpu::divide(block, stretches.mode_groups);
  const auto [item, number] = gpu::divide(upper, stretches.per_ring);
  const Index stretch = Kind == Sweep::condense ? stretches.per_ring - 1 - number : number;
  const int width = 1 << stretches.modes_log2, column = gpu::thread_index() & (width - 1);
  const int segment = gpu::thread_index() >> stretches.modes_log2;
  const bool has_mode = group * width + column < stretches.modes;
  const Index mode = min(group * width + column, stretches.modes - 1);
  const Index start = stretch * stretches.segments * segment_length, first = start + segment * segment_length;
  const int segments = static_cast<int>(min<Index>(ceil_div(ring.count - start, segment_length), stretches.segments));
  const int length = static_cast<int>(std::clamp<Index>(ring.count - first, 0, Index{segment_length}));
  // One more place holds the solution at the node after the stretch.
  const SharedRing shared{gpu::shared_memory<double>() + column, width, (stretches.segments + 1) * width};

  double* values = ring.solution(item, first, mode);
  double constants[segment_length];
  const double* next = values;
#pragma unroll
  for (int i = 0; i < segment_length; ++i, next = opaque(next + ring.stride)) constants[i] = i < length ? __ldcg(next) : 0;
  // Registers would not hold these too.
  const auto inverse = [&](int i) -> double& { return gpu::shared_memory<double>()[shared.part_stride * ReducedRing::parts + (i - 1) * blockDim.x + threadIdx.x]; };
  const ChainStretch chain(ring.chain, min(first, ring.count - 1));
  if (length > 0) {
    const double eigenvalue = ring.eigenvalues[mode];
    const double low_sink = first == 0 ? ring.end_sinks[0][mode] : 0;
    const int last = static_cast<int>(min<Index>(ring.count - 1 - first, segment_length));
    const double high_sink = last < segment_length ? ring.end_sinks[1][mode] : 0;
    const auto node = [&](int i) {
      return ring_node(chain[i], eigenvalue, constants[i], first == 0 && i == 0, low_sink, i == last, high_sink);
    };
    Piece piece = Piece::of(node(0));
#pragma unroll
    for (int i = 1; i < segment_length; ++i) {
      if (i < length) constants[i] = piece.eliminate(node(i), Kind == Sweep::condense ? nullptr : &inverse(i)).constant;
    }
    shared.store(segment, piece);
  }
  __syncthreads();

  // The first threads condense, so that they fill whole warps.
  const int inner = segment * segment_length, inner_count = min(segments - inner, segment_length);
  const int outer_count = (segments + segment_length - 1) / segment_length;
  if (inner_count > 0) {
    const Piece piece = shared.condense(inner, inner_count, 1);
    if (Kind == Sweep::condense && has_mode) reduced.store(OneColumn{}, item, stretch, mode, piece);
  }
  if (Kind == Sweep::condense) return;
  if (Kind == Sweep::whole) {
    if (outer_count > 1) __syncthreads();
    if (segment == 0) {
      const double u = shared.condense(0, outer_count, segment_length).closed();
      shared.substitute(0, outer_count, segment_length, u, u);
      shared.solution(0) = shared.solution(segments) = u;
    }
    if (outer_count > 1) __syncthreads();
  } else if (segment == 0) {
    shared.solution(0) = *reduced.solution(item, stretch, mode);
    shared.solution(segments) = *reduced.solution(item, stretch + 1 == reduced.count ? 0 : stretch + 1, mode);
  }
  if (inner_count > 0) shared.substitute(inner, inner_count, 1, shared.solution(inner), shared.solution(inner + inner_count));
  __syncthreads();

  if (length == 0 || !has_mode) return;
  const double u_first = shared.solution(segment);
  double link = chain[0].link;
#pragma unroll
  for (int i = 1; i < segment_length; ++i) {
    if (i >= length) continue;
    const double of_pivot = inverse(i), to_next = chain[i].link * of_pivot;
    constants[i] = fma(link * of_pivot, u_first, constants[i]);
    inverse(i) = to_next;
    link = link * to_next;
  }
  double u = shared.solution(segment + 1);
  values += (segment_length - 1) * ring.stride;
#pragma unroll
  for (int i = segment_length - 1; i > 0; --i, values = opaque(values - ring.stride)) {
    if (i < length) __stcg(values, u = fma(inverse(i), u, constants[i]));
  }
  __stcg(values, u_first);
}

}  // namespace

template <class Ring>
void sweep_on_gpu(Executor& executor, Sweep kind, Index items, Index modes, const Ring& ring, const ReducedRing& reduced) {
  const gpu::DeviceProperties& device = executor.gpu().properties();
  const Index all_segments = ceil_div(ring.count, segment_length);
  const int segments = static_cast<int>(kind == Sweep::whole ? all_segments : segment_length);
  const Index per_thread = sizeof(Piece) + (kind == Sweep::condense ? 0 : (segment_length - 1) * sizeof(double));
  const Index most = min<Index>(most_threads, device.shared_bytes / (per_thread + sizeof(Piece)));
  const char* knob = std::getenv("TK_TT");
  // Narrower blocks where that is needed to fill the card.
  Index width = power_of_two_below(min<Index>(max((knob && *knob ? std::atoi(knob) : 256) / segments, 8), most / segments));
  const Index per_ring = ceil_div(all_segments, segments);
  while (width > 4 && items * per_ring * ceil_div(modes, width) < device.multiprocessors) width /= 2;
  const Stretches stretches{segments, std::countr_zero(static_cast<std::uint64_t>(width)), per_ring, ceil_div(modes, width), modes};
  const int threads = segments * static_cast<int>(width);
  const double points = threads * segment_length;
  const gpu::Grid grid{.blocks = items * per_ring * stretches.mode_groups,
                       .threads = threads,
                       .cost = {16 * points, gpu::arithmetic_cycles<double>(device, 40 * points)},
                       .shared_bytes = static_cast<int>(threads * per_thread + width * sizeof(Piece)),
                       .early = true,
                       .side_by_side = 4};
  const auto kernel = kind == Sweep::whole ? ring_kernel<Sweep::whole> : kind == Sweep::condense ? ring_kernel<Sweep::condense> : ring_kernel<Sweep::substitute>;
  gpu::launch(executor.gpu(), kernel, grid, ring, reduced, stretches);
}

template void sweep_on_gpu(Executor&, Sweep, Index, Index, const GridRing&, const ReducedRing&);

}  // namespace twinkern::jobs::poisson
