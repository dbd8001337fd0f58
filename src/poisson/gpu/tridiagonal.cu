/// The tridiagonal systems of the direct solver. A block takes a stretch of the ring for a few modes, and
/// keeps its shorter rings in shared memory. If that is the whole ring, each value is read and written once.
#include "gpu/launch.cuh"
#include "poisson/direct/divisor.hpp"
#include "poisson/direct/team.hpp"
#include "poisson/direct/tridiagonal.hpp"

namespace twinkern::jobs::poisson {
namespace {

constexpr int most_threads = 384;

using Piece = Elimination<double>;

struct Stretches {
  int segments, modes_log2;  ///< Of a block.
  Divisor per_ring, mode_groups;
  Index modes;
};

/// The pieces of one mode's shorter ring, in shared memory. Each becomes its node's row, and then its
/// solution.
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
    Piece whole = load(first);
#pragma unroll 1
    for (int j = 1, i = first + step; j < count; ++j, i += step) {
      const Piece::Row row = whole.append(load(i));
      at(i, 0) = row.constant, at(i, 1) = row.to_first, at(i, 2) = row.to_next;
    }
    store(first, whole);
    return whole;
  }

  __device__ void substitute(int first, int count, int step, double u_first, double u) const {
#pragma unroll 2
    for (int i = first + (count - 1) * step; i > first; i -= step)
      solution(i) = u = fma(at(i, 2), u, fma(at(i, 1), u_first, at(i, 0)));
  }

  /// For all the block, which has a thread for each piece. Its first threads do the work, so that they fill
  /// warps.
  __device__ void solve(int thread, int pieces) const {
    const int first = thread * segment_length, count = min(pieces - first, segment_length);
    const int segments = (pieces + segment_length - 1) / segment_length;
    if (count > 0) condense(first, count, 1);
    if (segments > 1) __syncthreads();
    if (thread == 0) {
      const double u = condense(0, segments, segment_length).closed();
      substitute(0, segments, segment_length, u, u);
      solution(0) = solution(pieces) = u;
    }
    if (segments > 1) __syncthreads();
    if (count > 0) substitute(first, count, 1, solution(first), solution(first + count));
    __syncthreads();
  }
};

/// A block's shared memory, in doubles: the shorter ring, the chain, and the inverse pivots.
struct SharedLayout {
  /// Odd, for the memory banks.
  static constexpr int chain_pitch = 3 * segment_length + 1;

  /// One more place in the ring holds the solution at the node after the stretch.
  __host__ __device__ SharedLayout(Sweep kind, int segments, int width)
      : part_stride((segments + 1) * width),
        chain(ReducedRing::parts * part_stride),
        inverses(chain + segments * chain_pitch),
        size(inverses + (kind == Sweep::condense ? 0 : segments * width * (segment_length - 1))) {}

  int part_stride, chain, inverses, size;
};

template <Sweep Kind>
__global__ void __launch_bounds__(most_threads, 2)
    ring_kernel(Index first_block, GridRing ring, ReducedRing reduced, Stretches stretches) {
  const int block = static_cast<int>(first_block + blockIdx.x);
  const int upper = stretches.mode_groups.into(block), group = block - upper * stretches.mode_groups.value;
  const int item = stretches.per_ring.into(upper), number = upper - item * stretches.per_ring.value;
  // The first sweep goes backwards, so each starts on what the pass before has left in the cache.
  const int stretch = Kind == Sweep::condense ? stretches.per_ring.value - 1 - number : number;
  const int width = 1 << stretches.modes_log2, column = gpu::thread_index() & (width - 1);
  const int segment = gpu::thread_index() >> stretches.modes_log2;
  const bool has_mode = Index{group} * width + column < stretches.modes;
  const Index mode = min(Index{group} * width + column, stretches.modes - 1);
  const Index start = Index{stretch} * stretches.segments * segment_length;
  const int nodes = static_cast<int>(min<Index>(ring.count - start, stretches.segments * segment_length));
  const int segments = (nodes + segment_length - 1) / segment_length;
  const int length = nodes - segment * segment_length;  // Or more, if the segment is whole.

  const SharedLayout layout(Kind, stretches.segments, width);
  double* memory = gpu::shared_memory<double>();
  const SharedRing shared{memory + column, width, layout.part_stride};
  const auto* chain =
      reinterpret_cast<const ChainNode*>(memory + layout.chain + segment * layout.chain_pitch);
  // Registers would not hold these too. They are an odd number apart, for the memory banks.
  double* inverses = memory + layout.inverses + gpu::thread_index() * (segment_length - 1) - 1;

  gpu::follow_previous();
  double constants[segment_length];
  const double* next = ring.solution(item, start + segment * segment_length, mode);
#pragma unroll
  for (int i = 0; i < segment_length; ++i, next = opaque(next + ring.stride))
    constants[i] = i < length ? __ldcg(next) : 0;
  const double eigenvalue = ring.eigenvalues[mode];
  const bool has_first = stretch == 0 && segment == 0,
             has_last = start + nodes == ring.count && segment == segments - 1;
  const double low_sink = has_first ? ring.end_sinks[0][mode] : 0,
               high_sink = has_last ? ring.end_sinks[1][mode] : 0;
#pragma unroll 2
  for (int i = gpu::thread_index(); i < nodes; i += blockDim.x)
    reinterpret_cast<ChainNode*>(memory + layout.chain + i / segment_length)[i] = ring.chain[start + i];
  __syncthreads();

  if (length > 0) {
    const int last = has_last ? length - 1 : -1;
    const auto node = [&](int i) {
      return ring_node(chain[i], eigenvalue, constants[i], i == 0 && has_first, low_sink, i == last,
                       high_sink);
    };
    Piece piece = Piece::of(node(0));
#pragma unroll
    for (int i = 1; i < segment_length; ++i) {
      if (i >= length) break;
      const Piece::Row row = piece.append(node(i));
      constants[i] = row.constant;
      if (Kind != Sweep::condense) inverses[i] = row.inverse_pivot;
    }
    shared.store(segment, piece);
  }
  __syncthreads();

  if (Kind == Sweep::whole) {
    shared.solve(segment, segments);
  } else {
    if (segment == 0) {
      const Piece piece = shared.condense(0, segments, 1);
      if (Kind == Sweep::condense) {
        if (has_mode) reduced.store(OneColumn{}, item, stretch, mode, piece);
      } else {
        shared.solution(0) = *reduced.solution(item, stretch, mode);
        shared.solution(segments) =
            *reduced.solution(item, stretch + 1 == reduced.count ? 0 : stretch + 1, mode);
        shared.substitute(0, segments, 1, shared.solution(0), shared.solution(segments));
      }
    }
    if (Kind == Sweep::condense) return;
    __syncthreads();
  }

  if (length <= 0 || !has_mode) return;
  const double u_first = shared.solution(segment);
  double link = chain[0].link;
#pragma unroll
  for (int i = 1; i < segment_length; ++i) {
    if (i >= length) continue;
    const double of_pivot = inverses[i], to_next = chain[i].link * of_pivot;
    constants[i] = fma(link * of_pivot, u_first, constants[i]);
    inverses[i] = to_next;
    link = link * to_next;
  }
  double u = shared.solution(segment + 1);
  double* values = ring.solution(opaque(item), start + (segment + 1) * segment_length - 1, mode);
#pragma unroll
  for (int i = segment_length - 1; i > 0; --i, values = opaque(values - ring.stride)) {
    if (i < length) __stcg(values, u = fma(inverses[i], u, constants[i]));
  }
  __stcg(values, u_first);
}

__global__ void __launch_bounds__(longest_short_ring)
    short_ring_kernel(Index first_block, ReducedRing ring, int width, Index modes) {
  const auto [item, group] = gpu::divide(first_block + blockIdx.x, ceil_div(modes, width));
  const int pieces = static_cast<int>(ring.count), i = gpu::thread_index() / width,
            column = gpu::thread_index() % width;
  const Index mode = group * width + column;
  const SharedRing shared{gpu::shared_memory<double>() + column, width, (pieces + 1) * width};
  gpu::follow_previous();
  shared.store(i, ring.node(OneColumn{}, item, i, min(mode, modes - 1)));
  __syncthreads();
  shared.solve(i, pieces);
  if (mode < modes) *ring.solution(item, i, mode) = shared.solution(i);
}

}  // namespace

template <class Ring>
void solve_short_ring_on_gpu(Executor& executor, Index items, Index modes, const Ring& ring) {
  const int pieces = static_cast<int>(ring.count),
            width = min(static_cast<int>(longest_short_ring) / pieces, 16);
  const gpu::Grid grid{.blocks = items * ceil_div(modes, width),
                       .threads = pieces * width,
                       .cost = {0, 2e3},
                       .shared_bytes = (pieces + 1) * width * static_cast<int>(sizeof(Piece)),
                       .early = true};
  gpu::launch(executor.gpu(), short_ring_kernel, grid, ring, width, modes);
}

template void solve_short_ring_on_gpu(Executor&, Index, Index, const ReducedRing&);

template <class Ring>
void sweep_on_gpu(Executor& executor, Sweep kind, Index items, Index modes, const Ring& ring,
                  const ReducedRing& reduced) {
  const gpu::DeviceProperties& device = executor.gpu().properties();
  const Index all_segments = ceil_div(ring.count, segment_length);
  const int segments = static_cast<int>(kind == Sweep::whole ? all_segments : segment_length);
  const auto bytes = [&](int width) {
    return SharedLayout(kind, segments, width).size * static_cast<int>(sizeof(double));
  };
  const Index per_ring = ceil_div(all_segments, segments);
  int width = static_cast<int>(power_of_two_below(min(max(256 / segments, 8), most_threads / segments)));
  // Narrower blocks where that is needed to fill the card.
  while (bytes(width) > device.shared_bytes ||
         (width > 4 && items * per_ring * ceil_div(modes, width) < device.multiprocessors))
    width /= 2;
  const Stretches stretches{segments, std::countr_zero(static_cast<unsigned>(width)),
                            Divisor(static_cast<int>(per_ring)),
                            Divisor(static_cast<int>(ceil_div(modes, width))), modes};
  const double points = segments * width * segment_length;
  const gpu::Grid grid{.blocks = items * per_ring * stretches.mode_groups.value,
                       .threads = segments * width,
                       .cost = {16 * points, gpu::arithmetic_cycles<double>(device, 40 * points)},
                       .shared_bytes = bytes(width),
                       .early = true,
                       .side_by_side = 3};
  const auto kernel = kind == Sweep::whole      ? ring_kernel<Sweep::whole>
                      : kind == Sweep::condense ? ring_kernel<Sweep::condense>
                                                : ring_kernel<Sweep::substitute>;
  gpu::launch(executor.gpu(), kernel, grid, ring, reduced, stretches);
}

template void sweep_on_gpu(Executor&, Sweep, Index, Index, const GridRing&, const ReducedRing&);

}  // namespace twinkern::jobs::poisson
