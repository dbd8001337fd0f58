/// The projection of rows/polynomials.cpp in one kernel, with the same bits.
///
/// A block stages a tile of rows in shared memory. A warp takes 32 strands of a band of four rows at a time,
/// so that each value of the basis serves four samples, or of one row if there are only one or two. Rows that
/// are longer than a tile are cut into segments, and are read once for their sums and again to be rewritten.
/// The strands of short rows are short too, so a thread takes `Width` neighbouring ones, and a warp as many
/// bands.
#include "reduce/gpu/common.cuh"
#include "rows/gpu/tile_copy.cuh"
#include "rows/polynomial_passes.hpp"

namespace twinkern::jobs::rows {
namespace {

using namespace gpu;

constexpr int most_threads = 256;
constexpr int quarters = strands_per_chunk / warp_size;
constexpr int tile_bytes = 73 << 10;

template <class T>
struct Layout {
  int rows, length, pitch;  ///< Of a tile.
  SmallDivisor items;       ///< Quarters of chunks in one of its rows.
  int sums_at;              ///< The byte of shared memory where the sums start: [band][item][term][row].
  SmallDivisor terms;
  Index row_blocks, segments;
  bool across;
  int rows_ahead;  ///< To prefetch.
  TileCopy<T> in, out;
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

/// The rows of a band are `Width` apart, so that the bands of a warp read different banks.
template <int Rows, int Width>
struct Bands {
  static __device__ __forceinline__ int row(int band, int r) {
    return (band / Width * Rows + r) * Width + band % Width;
  }
  static __device__ __forceinline__ int band(int row) { return row / (Rows * Width) * Width + row % Width; }
  static __device__ __forceinline__ int in_band(int row) { return row / Width % Rows; }
};

/// A thread's eight samples in each row of a band.
template <class T, int Rows, int Width>
struct Strands {
  static constexpr int lanes = warp_size / Width;  ///< Of a band.

  static __device__ __forceinline__ constexpr int offset(int j) {
    return j / Width * strands_per_chunk + j % Width;
  }

  /// `values[r]` is of the band's row `r ^ swapped`.
  __device__ __forceinline__ Strands(const T* tile, const double* origins, const Layout<T>& layout, int task,
                                     int rows, int length, int swapped)
      : band(layout.items.quotient(task) * Width + lane_index() / lanes),
        item(layout.items.remainder(task)),
        first(item / quarters * chunk_length + item % quarters * warp_size + lane_index() % lanes * Width),
        remaining(length - first),
        full(__all_sync(whole_warp, has(strand_length - 1)) != 0) {
#pragma unroll
    for (int r = 0; r < Rows; ++r) {
      const int row = min(Bands<Rows, Width>::row(band, r ^ swapped), rows - 1);
      const double origin = origins[row];
      const T* samples = tile + row * layout.pitch + first;
      T held[strand_length];
      if (full) {
#pragma unroll
        for (int j = 0; j < strand_length; ++j) held[j] = samples[offset(j)];
      } else {
        const auto absent = static_cast<T>(origin);
#pragma unroll
        for (int j = 0; j < strand_length; ++j) held[j] = has(j) ? samples[offset(j)] : absent;
      }
#pragma unroll
      for (int j = 0; j < strand_length; ++j) values[r][j] = held[j] - origin;
    }
  }

  __device__ __forceinline__ bool has(int j) const { return offset(j) < remaining; }

  /// Calls `use(term, term % 2, basis)` with each polynomial's values on the strands, and `after_pair(term)`
  /// after each two terms from that one on. The tile starts at sample `skipped`.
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
          previous[j] = has(j) ? stored[term * polynomials.basis.pitch + offset(j)] : 0;
      } else if (term > 1) {
#pragma unroll
        for (int j = 0; j < strand_length; ++j)
          previous[j] = GramPolynomials::next(polynomials.b[term - 1], times[j], value[j], previous[j]);
      }
      use(term, parity, previous);
    };
    const double time =
        fma(static_cast<double>(skipped + first), polynomials.spacing, polynomials.first_time);
#pragma unroll
    for (int j = 0; j < strand_length; ++j) {
      odd[j] = times[j] = fma(static_cast<double>(offset(j)), polynomials.spacing, time);
      even[j] = 1;
    }
#pragma unroll 1
    for (int term = 0; term < polynomials.terms; term += 2) {
      raise(term, 0, odd, even);
      if (term + 1 < polynomials.terms) raise(term + 1, 1, even, odd);
      after_pair(term);
    }
  }

  int band, item, first, remaining;
  bool full;
  double values[Rows][strand_length];
};

template <class T, int Rows, int Width>
__global__ void __launch_bounds__(most_threads, Rows == 1 ? 3 : 2)
    polynomial_kernel(Index first_block, const __grid_constant__ AnyRows rows,
                      const __grid_constant__ GramPolynomials polynomials,
                      const __grid_constant__ Layout<T> layout, Segments<Coefficients> segments,
                      Coefficients kept) {
  using Own = Strands<T, Rows, Width>;
  using Band = Bands<Rows, Width>;
  const products::Addition<double> addition;
  const int threads = static_cast<int>(blockDim.x), warps = threads / warp_size;
  auto* sums = reinterpret_cast<double*>(shared_memory<std::byte>() + layout.sums_at);
  const int terms = polynomials.terms, items = layout.items.value;
  const int item_sums = Rows * terms, band_sums = items * item_sums;
  double* origins = sums + (layout.rows + Rows * Width - 1) / (Rows * Width) * Width * band_sums;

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
  const int tasks = (extents.y + Rows * Width - 1) / (Rows * Width) * items;

  const void* corner = rows.sample(outer, first_row, skipped);
  T* tile = layout.in.place(shared_memory<T>(), corner);
  const AnySamples samples{rows.x.data, rows.dtype};
  const bool longs = sizeof(T) == 8 && samples.are_long();
  layout.in.stage(extents.y, extents.x, corner, longs ? DType::float64 : rows.dtype, tile);
#pragma unroll 1
  for (int row = thread_index(); row < extents.y; row += threads) {
    if (layout.rows_ahead > 0 && first_row + row + layout.rows_ahead < rows.set.inner)
      prefetch(static_cast<const char*>(rows.sample(outer, first_row + row + layout.rows_ahead, 0)),
               extents.x * rows.sample_bytes);
    // In place, the first sample may be gone by the second reading.
    origins[row] = segments.phase == Phase::rewrite
                       ? kept.origins[of_all + row]
                       : bit_cast<double>(samples.origin(rows.x.strides.offset(outer, first_row + row)));
    if (segments.phase == Phase::partial && segment == 0) kept.origins[of_all + row] = origins[row];
  }
  finish_copies();
  if (longs) {
    // Integers are subtracted before they are rounded.
#pragma unroll 1
    for (int i = thread_index(); i < extents.y * layout.pitch; i += threads)
      tile[i] = AnySamples{tile, rows.dtype}.longs().deviation(
          element<std::uint64_t>(tile, i), element<std::uint64_t>(origins, i / layout.pitch));
    __syncthreads();
    for (int row = thread_index(); row < extents.y; row += threads) origins[row] = 0;
    __syncthreads();
  }

  if (segments.phase != Phase::rewrite) {
#pragma unroll 1
    for (int task = warp_index(); task < tasks; task += warps) {
      Own strands(tile, origins, layout, task, extents.y, extents.x, lane_index() % Rows);
      double* of_item =
          sums + strands.band * band_sums + strands.item * item_sums + lane_index() % Own::lanes;
      double of_pair[2] = {};
      const auto project = [&](int /*term*/, int parity, const double(&basis)[strand_length]) {
        double of_rows[Rows];
#pragma unroll
        for (int r = 0; r < Rows; ++r) {
          double each[Width] = {};
#pragma unroll
          for (int j = 0; j < strand_length; ++j)
            each[j % Width] = fma(strands.values[r][j], basis[j], each[j % Width]);
          of_rows[r] = sum_registers(addition, each);
        }
        // Each lane goes on with the tree of the row that it holds first.
#pragma unroll
        for (int mask = 1; mask < Rows; mask *= 2) {
#pragma unroll
          for (int r = 0; r < Rows; r += 2 * mask) of_rows[r] += shuffle_xor(of_rows[r + mask], mask);
        }
        of_pair[parity] = of_rows[0];
      };
      strands.for_each_term(polynomials, skipped, project, [&](int term) {
        const double sum =
            sum_lanes(addition, trade(addition, of_pair[0], of_pair[1], Rows), Own::lanes, 2 * Rows);
        if (lane_index() % Own::lanes < min(terms - term, 2) * Rows) of_item[Rows * term] = sum;
      });
    }
    __syncthreads();
  }
#pragma unroll 1
  for (int i = thread_index(); i < extents.y * terms; i += threads) {
    const int row = layout.terms.quotient(i), term = i - row * terms;
    double* sum = sums + Band::band(row) * band_sums + Rows * term + Band::in_band(row);
    if (segments.phase == Phase::rewrite) {
      *sum = kept.values[of_all * terms + i] * polynomials.scales[term];
      continue;
    }
#pragma unroll 1
    for (int step = 1; step == 1 || step < items; step *= 4) {
#pragma unroll 1
      for (int item = 0; item < items; item += 4 * step) {
        const auto of = [&](int k) {
          return item + k * step < items ? sum[(item + k * step) * item_sums] : 0;
        };
        sum[item * item_sums] = ((of(0) + of(1)) + (of(2) + of(3))) + 0;
      }
    }
    if (segments.phase == Phase::partial)
      segments.partials[(of_all * terms + i) * segments.count + segment] = *sum;
    *sum *= polynomials.scales[term];
  }
  if (segments.phase == Phase::partial) return;
  __syncthreads();

  const bool direct = Width == 1 && rows.out.strides.step == 1;
  T* out = &rows.out.at<T>(outer, first_row) + skipped * rows.out.strides.step;
#pragma unroll 1
  for (int task = warp_index(); task < tasks; task += warps) {
    Own strands(tile, origins, layout, task, extents.y, extents.x, 0);
    const double* coefficients = sums + strands.band * band_sums;
    const auto subtract = [&](int term, int /*parity*/, const double(&basis)[strand_length]) {
#pragma unroll
      for (int i = 0; i < Rows * strand_length; ++i) {
        double& value = strands.values[i % Rows][i / Rows];
        value = fnma(coefficients[Rows * term + i % Rows], basis[i / Rows], value);
      }
    };
    strands.for_each_term(polynomials, skipped, subtract, [](int /*term*/) {});
    // Lanes without a row read the tile's last row, so they must finish before it is overwritten.
    if (Width > 1) __syncwarp();
    const auto store = [&](T* start, Index pitch, bool full) {
#pragma unroll
      for (int r = 0; r < Rows; ++r) {
        const int row = Band::row(strands.band, r);
        if (row >= extents.y) break;
        T* to = start + row * pitch + strands.first;
#pragma unroll
        for (int j = 0; j < strand_length; ++j) {
          if (full || strands.has(j)) to[Own::offset(j)] = static_cast<T>(strands.values[r][j]);
        }
      }
    };
    if (direct && strands.full) {
      store(out, rows.out.strides.inner, true);
    } else {
      store(direct ? out : tile, direct ? rows.out.strides.inner : layout.pitch, false);
    }
  }
  if (direct) return;
  __syncthreads();
  layout.out.store(extents.y, extents.x, out, tile);
}

template <class T, int Rows, int Width>
void remove_polynomial(Executor& executor, const AnyRows& rows, const GramPolynomials& polynomials) {
  const DeviceProperties& device = executor.gpu().properties();
  const RowSet& set = rows.set;
  const Index terms = polynomials.terms;
  const bool across = rows.lie_across();
  // An odd pitch puts rows on different banks.
  const bool staggered = across || Width > 1 || rows.out.strides.step != 1;
  const auto pitch_of = [&](Index length) { return staggered ? length | 1 : length; };
  const auto items_of = [](Index length) {
    return length / chunk_length * quarters +
           min<Index>(ceil_div(length % chunk_length, warp_size), quarters);
  };
  const auto tile_size = [&](Index count, Index length) {
    return round_up(count * pitch_of(length) * Index{sizeof(T)} + 16, 16);
  };
  const auto bytes = [&](Index count, Index length) {
    return tile_size(count, length) + round_up(count, Rows * Width) * (items_of(length) * terms + 1) * 8;
  };
  const Index budget = min(device.shared_bytes, tile_bytes);
  // Four small blocks overlap their loads and their arithmetic better than two large ones.
  const Index small = min<Index>(budget, 52 << 10);
  // Rows that lie side by side are taken a sector at a time.
  Index count = min<Index>(set.inner, max<Index>(across ? 32 / sizeof(T) : 1, Rows * Width));
  Index length = set.length;
  if (bytes(count, length) > budget) {
    count = min<Index>(set.inner, across ? 64 / sizeof(T) : Rows);
    if (bytes(count, chunk_length) > budget) count = min<Index>(count, 32 / sizeof(T));
    length = chunk_length;
    while (length < 8 * chunk_length && bytes(count, 2 * length) <= small) length *= 2;
    length = min(length, set.length);
  }
  const Index segments = ceil_div(set.length, length);
  while (2 * count <= set.inner && bytes(2 * count, length) <= small &&
         set.count() * segments >= 16 * count * device.multiprocessors)
    count *= 2;
  const int threads = bytes(count, length) > small ? most_threads : most_threads / 2;

  const TileShape tile{count, length, pitch_of(length)};
  const Layout<T> layout{
      static_cast<int>(count),
      static_cast<int>(length),
      static_cast<int>(tile.pitch),
      items_of(length),
      static_cast<int>(tile_size(count, length)),
      terms,
      ceil_div(set.inner, count),
      segments,
      across,
      segments == 1 && rows.x.strides.step == 1
          ? static_cast<int>(prefetched_bytes / (length * rows.sample_bytes))
          : 0,
      {tile, segments > 1, rows.x.strides, rows.sample_bytes, rows.sample_bytes < Index{sizeof(T)}, threads},
      // Results stay where their samples were, and need not be aligned as a run is.
      {tile, true, rows.out.strides, sizeof(T), true, threads}};
  const auto samples =
      static_cast<double>(round_up(count, Rows * Width) * items_of(length) * warp_size * strand_length) /
      Width;
  const Grid grid{set.outer * layout.row_blocks * segments,
                  threads,
                  {2 * samples * sizeof(T), arithmetic_cycles<double>(device, 5 * samples * terms)},
                  static_cast<int>(bytes(count, length))};
  const auto run = [&](const Segments<Coefficients>& phase, const Coefficients& kept) {
    launch(executor.gpu(), polynomial_kernel<T, Rows, Width>, grid, rows, polynomials, layout, phase, kept);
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
    const Index length = rows.set.length;
    // One reading of a single row beats two of four, where memory is the limit.
    const bool singly =
        sizeof(T) == 8 && !rows.lie_across() && 32 * length > tile_bytes && 9 * length < tile_bytes;
    constexpr int of_half_a_chunk = sizeof(T) == 4 ? 2 : 1;
    if (rows.set.inner < 3 || singly) return remove_polynomial<T, 1, 1>(executor, rows, polynomials);
    if (length <= chunk_length / 4) return remove_polynomial<T, 4, 4>(executor, rows, polynomials);
    if (length <= chunk_length / 2)
      return remove_polynomial<T, 4, of_half_a_chunk>(executor, rows, polynomials);
    remove_polynomial<T, 4, 1>(executor, rows, polynomials);
  });
}

}  // namespace twinkern::jobs::rows
