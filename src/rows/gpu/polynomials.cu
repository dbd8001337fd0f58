/// The projection of rows/polynomials.cpp in one kernel, with the same bits.
///
/// A block stages a tile of rows in shared memory. A warp takes 32 strands of a band of four rows at a time,
/// so that each value of the basis serves four samples, or of one row if there are only one or two. Rows that
/// are longer than a tile are cut into segments, and are read once for their sums and again to be rewritten.
#include "reduce/gpu/common.cuh"
#include "rows/gpu/loader.cuh"
#include "rows/polynomial_passes.hpp"

namespace twinkern::jobs::rows {
namespace {

using namespace gpu;

constexpr int warps = 4, threads = warps * warp_size;
constexpr int quarters = strands_per_chunk / warp_size;
constexpr int tile_bytes = 73 << 10;  ///< Three blocks fit a multiprocessor of Hopper.

struct Layout {
  int rows, length, pitch;  ///< Of a tile.
  int items;                ///< Quarters of chunks in one of its rows.
  int sums_at;              ///< The byte of shared memory where the sums start: [band][item][term][row].
  Index row_blocks, segments;
  bool across;
  int rows_ahead;  ///< To prefetch.
  SampleWalk in, out;
};

/// The sums of segments as rows for merge_segments.
struct Coefficients : products::Addition<double> {
  double* values;  ///< [row][term]
  double* origins;

  static __device__ __forceinline__ char row(Index /*outer*/, Index /*inner*/) { return {}; }
  __device__ __forceinline__ void finish(Index /*outer*/, Index inner, char /*row*/, double total) const {
    values[inner] = total + 0;
  }
};

/// One strand of a band of rows.
template <class T, int Rows>
struct Strands {
  __device__ __forceinline__ Strands(T* tile, const double* origins, const Layout& layout, int item, int rows,
                                     int length)
      : band(item / layout.items),
        first(item % layout.items / quarters * chunk_length + item % quarters * warp_size + lane_index()),
        remaining(length - first),
        samples(tile + first) {
#pragma unroll
    for (int r = 0; r < Rows; ++r) {
      const int row = min(Rows * band + r, rows - 1);
      const double origin = origins[row];
      const auto sample = static_cast<T>(origin);
#pragma unroll
      for (int j = 0; j < strand_length; ++j)
        values[r][j] =
            static_cast<double>(has(j) ? samples[row * layout.pitch + j * strands_per_chunk] : sample) -
            origin;
    }
  }

  __device__ __forceinline__ bool has(int j) const { return j * strands_per_chunk < remaining; }

  /// Calls `use(term, term % 2, basis)` with each polynomial's values on the strand. The tile starts at
  /// sample `skipped`.
  ///  `after_pair(term)` follows each two terms from that one on.
  template <class Use, class AfterPair>
  __device__ __forceinline__ void for_each_term(const GramPolynomials& polynomials, Index skipped,
                                                const Use& use, const AfterPair& after_pair) {
    double times[strand_length], even[strand_length], odd[strand_length];
    const double* stored = polynomials.basis.data + skipped + first;
    const auto raise = [&](int term, int parity, const double(&value)[strand_length],
                           double(&previous)[strand_length]) {
      if (polynomials.basis.data != nullptr) {
#pragma unroll
        for (int j = 0; j < strand_length; ++j)
          previous[j] = has(j) ? stored[term * polynomials.basis.pitch + j * strands_per_chunk] : 0;
      } else if (term > 0) {
#pragma unroll
        for (int j = 0; j < strand_length; ++j)
          previous[j] = polynomials.next(term, times[j], value[j], previous[j]);
      }
      use(term, parity, previous);
    };
    const double time =
        fma(static_cast<double>(skipped + first), polynomials.spacing, polynomials.first_time);
#pragma unroll
    for (int j = 0; j < strand_length; ++j) {
      times[j] = fma(static_cast<double>(j * strands_per_chunk), polynomials.spacing, time);
      even[j] = 1;
      odd[j] = 0;
    }
#pragma unroll 1
    for (int term = 0; term < polynomials.terms; term += 2) {
      raise(term, 0, odd, even);
      if (term + 1 < polynomials.terms) raise(term + 1, 1, even, odd);
      after_pair(term);
    }
  }

  int band, first, remaining;
  T* samples;
  double values[Rows][strand_length];
};

template <class T, int Rows>
__global__ void __launch_bounds__(threads, Rows == 1 ? 5 : 3)
    polynomial_kernel(Index first_block, AnyRows rows, const __grid_constant__ GramPolynomials polynomials,
                      Layout layout, Segments<Coefficients> segments, Coefficients kept) {
  const products::Addition<double> addition;
  T* tile = shared_memory<T>();
  auto* sums = reinterpret_cast<double*>(shared_memory<std::byte>() + layout.sums_at);
  const int terms = polynomials.terms;
  const int item_sums = Rows * terms, band_sums = layout.items * item_sums;
  double* origins = sums + (layout.rows + Rows - 1) / Rows * band_sums;

  // The second reading goes backwards, to begin with what is still in the L2 cache.
  const Index number = first_block + blockIdx.x;
  const Division block = divide(segments.phase == Phase::rewrite ? segments.blocks - 1 - number : number,
                                layout.row_blocks * layout.segments);
  const Division place = divide(block.remainder, layout.across ? layout.row_blocks : layout.segments);
  const Index outer = block.quotient, segment = layout.across ? place.quotient : place.remainder;
  const Index first_row = (layout.across ? place.remainder : place.quotient) * layout.rows;
  const Index of_all = outer * rows.set.inner + first_row;
  const Index skipped = segment * layout.length;
  const int3 extents{static_cast<int>(min<Index>(rows.set.length - skipped, layout.length)),
                     static_cast<int>(min<Index>(rows.set.inner - first_row, layout.rows)), 1};
  const int bands = (extents.y + Rows - 1) / Rows;
  const auto sum_at = [&](int row, int term) {
    return sums + row / Rows * band_sums + Rows * term + row % Rows;
  };

  const auto slot = [&](int i) { return tile + i; };
  layout.in.stage<T>(extents, {}, rows.sample(outer, first_row, skipped), rows.dtype, slot);
#pragma unroll 1
  for (int row = thread_index(); row < extents.y; row += threads) {
    if (layout.rows_ahead > 0 && first_row + row + layout.rows_ahead < rows.set.inner)
      prefetch(static_cast<const char*>(rows.sample(outer, first_row + row + layout.rows_ahead, 0)),
               extents.x * rows.sample_bytes);
    // In place, the first sample may be gone by the second reading.
    const double sample =
        segments.phase == Phase::rewrite
            ? kept.origins[of_all + row]
            : read_as<double>(rows.x.data, rows.dtype, rows.x.strides.offset(outer, first_row + row));
    origins[row] = is_finite(sample) ? sample : 0;
    if (segments.phase == Phase::partial && segment == 0) kept.origins[of_all + row] = sample;
  }
  finish_copies();

  if (segments.phase != Phase::rewrite) {
#pragma unroll 1
    for (int item = warp_index(); item < bands * layout.items; item += warps) {
      Strands<T, Rows> strands(tile, origins, layout, item, extents.y, extents.x);
      double of_pair[2 * Rows] = {};
      const auto project = [&](int /*term*/, int parity, const double(&basis)[strand_length]) {
#pragma unroll
        for (int i = 0; i < Rows * strand_length; ++i) {
          double& sum = of_pair[parity * Rows + i % Rows];
          sum = fma(strands.values[i % Rows][i / Rows], basis[i / Rows], i < Rows ? 0 : sum);
        }
      };
      strands.for_each_term(polynomials, skipped, project, [&](int term) {
        const double sum = sum_trees(addition, of_pair);
        if (lane_index() < min(terms - term, 2) * Rows)
          sums[item * item_sums + Rows * term + lane_index()] = sum;
      });
    }
    __syncthreads();
  }
#pragma unroll 1
  for (int i = thread_index(); i < extents.y * terms; i += threads) {
    double* sum = sum_at(i / terms, i % terms);
    if (segments.phase == Phase::rewrite) {
      *sum = kept.values[of_all * terms + i] * polynomials.scales[i % terms];
      continue;
    }
    for (int step = 1; step < layout.items; step *= 4) {
#pragma unroll 1
      for (int item = 0; item < layout.items; item += 4 * step) {
        const auto of = [&](int k) {
          return item + k * step < layout.items ? sum[(item + k * step) * item_sums] : 0;
        };
        sum[item * item_sums] = ((of(0) + of(1)) + (of(2) + of(3))) + 0;
      }
    }
    if (segments.phase == Phase::partial)
      segments.partials[(of_all * terms + i) * segments.count + segment] = *sum;
    *sum *= polynomials.scales[i % terms];
  }
  if (segments.phase == Phase::partial) return;
  __syncthreads();

  const bool direct = rows.out.strides.step == 1;
  T* out = &rows.out.at<T>(outer, first_row) + skipped * rows.out.strides.step;
#pragma unroll 1
  for (int item = warp_index(); item < bands * layout.items; item += warps) {
    Strands<T, Rows> strands(tile, origins, layout, item, extents.y, extents.x);
    const double* coefficients = sums + strands.band * band_sums;
    const auto subtract = [&](int term, int /*parity*/, const double(&basis)[strand_length]) {
#pragma unroll
      for (int i = 0; i < Rows * strand_length; ++i) {
        double& value = strands.values[i % Rows][i / Rows];
        value = fnma(coefficients[Rows * term + i % Rows], basis[i / Rows], value);
      }
    };
    strands.for_each_term(polynomials, skipped, subtract, [](int /*term*/) {});
#pragma unroll
    for (int r = 0; r < Rows; ++r) {
      const int row = Rows * strands.band + r;
      if (row >= extents.y) break;
      T* to =
          direct ? out + row * rows.out.strides.inner + strands.first : strands.samples + row * layout.pitch;
#pragma unroll
      for (int j = 0; j < strand_length; ++j) {
        if (strands.has(j)) to[j * strands_per_chunk] = static_cast<T>(strands.values[r][j]);
      }
    }
  }
  if (direct) return;
  __syncthreads();
  layout.out.store(extents, {}, out, slot);
}

template <class T, int Rows>
void remove_polynomial(Executor& executor, const AnyRows& rows, const GramPolynomials& polynomials) {
  const DeviceProperties& device = executor.gpu().properties();
  const RowSet& set = rows.set;
  const Index terms = polynomials.terms;
  const auto tile_size = [&](Index count, Index length) {
    return round_up(count * (length | 1) * Index{sizeof(T)}, 16);
  };
  const auto bytes = [&](Index count, Index length) {
    return tile_size(count, length) +
           round_up(count, Rows) * (ceil_div(length, chunk_length) * quarters * terms + 1) * 8;
  };
  const Index budget = min(device.shared_bytes, tile_bytes);
  // Rows that lie side by side are taken a sector at a time.
  const bool across = set.inner > 1 && std::abs(rows.x.strides.inner) < std::abs(rows.x.strides.step);
  Index count = min<Index>(set.inner, across ? 32 / sizeof(T) : 4);
  Index length = set.length;
  if (bytes(count, length) > budget) {
    count = min<Index>(set.inner, across ? 64 / sizeof(T) : 4);
    if (bytes(count, chunk_length) > budget) count = min<Index>(count, 32 / sizeof(T));
    length = chunk_length;
    while (length < 4 * chunk_length && bytes(count, 2 * length) <= budget) length *= 2;
    length = min(length, set.length);
  }
  const Index segments = ceil_div(set.length, length);
  while (2 * count <= set.inner && bytes(2 * count, length) <= budget &&
         set.count() * segments >= 16 * count * device.multiprocessors)
    count *= 2;

  const auto pitch = static_cast<int>(length | 1);
  const auto walk = [&](const RowStrides& strides, int element_bytes) {
    return SampleWalk({{{length, {strides.step, 1}}, {count, {strides.inner, pitch}}, {1, {}}}},
                      element_bytes, threads);
  };
  const Layout layout{static_cast<int>(count),
                      static_cast<int>(length),
                      pitch,
                      static_cast<int>(ceil_div(length, chunk_length) * quarters),
                      static_cast<int>(tile_size(count, length)),
                      ceil_div(set.inner, count),
                      segments,
                      across,
                      segments == 1 && rows.x.strides.step == 1
                          ? static_cast<int>(prefetched_bytes / (length * rows.sample_bytes))
                          : 0,
                      walk(rows.x.strides, rows.sample_bytes),
                      walk(rows.out.strides, sizeof(T))};
  const auto samples = static_cast<double>(round_up(count, Rows) * round_up(length, chunk_length));
  const Grid grid{set.outer * layout.row_blocks * segments,
                  threads,
                  {2 * samples * sizeof(T), arithmetic_cycles<double>(device, 5 * samples * terms)},
                  static_cast<int>(bytes(count, length))};
  const auto run = [&](const Segments<Coefficients>& phase, const Coefficients& kept) {
    launch(executor.gpu(), polynomial_kernel<T, Rows>, grid, rows, polynomials, layout, phase, kept);
  };
  if (segments == 1) return run({}, {});
  const auto numbers = executor.scratch<double>(set.count() * (terms + 1));
  const Coefficients kept{{}, numbers.get() + set.count(), numbers.get()};
  sum_in_segments(
      executor, {set.length, set.count() * terms}, kept, segments,
      [&](const Segments<Coefficients>& phase) { run(phase, kept); }, nullptr);
  run({Phase::rewrite, segments, grid.blocks}, kept);
}

}  // namespace

void remove_polynomial_on_gpu(Executor& executor, const AnyRows& rows, const GramPolynomials& polynomials) {
  with_precision(rows.dtype, [&]<class T>(T) {
    (rows.set.inner < 3 ? remove_polynomial<T, 1> : remove_polynomial<T, 4>)(executor, rows, polynomials);
  });
}

}  // namespace twinkern::jobs::rows
