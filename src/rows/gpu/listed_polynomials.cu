/// Polynomials of many short stretches, each with a basis of its own, with the bits of rows/polynomials.cpp.
///
/// A warp takes a stretch of a row. It stores no basis: each sum of Arnoldi's process reads the samples from
/// the cache again, and replays the steps before it.
#include "rows/gpu/listed.cuh"
#include "rows/polynomial_passes.hpp"

namespace twinkern::jobs::rows {
namespace {

using namespace gpu;

constexpr int most_terms = highest_order + 1, threads = listed_warps * warp_size;

using Terms = double[most_terms + 1];
using Strand = double[strand_length];

/// What a warp has found so far. The rest is 0.
struct Steps {
  Terms overlaps[most_terms][2];  ///< Of each polynomial with those before it, in each round.
  Terms factors;                  ///< That normalise the polynomials, or the b of Gram's.
  Terms coefficients;
};

struct Fit {
  /// Calls `f(i)` with the first sample of the lane's strand, in each quarter of a chunk.
  template <class F>
  __device__ __forceinline__ void for_each_strand(const F& f) const {
#pragma unroll 1
    for (int first = 0; first < length; first += warp_size) {
      f(first + lane_index());
      if ((first + warp_size) % strands_per_chunk == 0) first += chunk_length - strands_per_chunk;
    }
  }

  /// Lane j gets sum j, of `count`, that `add(i, sums)` adds to.
  template <class Add>
  __device__ __forceinline__ double sum(int count, const Add& add) const {
    const products::Addition<double> addition;
    for_each_strand([&](int first) {
      Terms sums = {};
#pragma unroll 1
      for (int i = first; i < min(length, first + chunk_length); i += strands_per_chunk) add(i, sums);
      double own = 0;
#pragma unroll
      for (int j = 0; j < most_terms; j += 4) {
        if (j >= count) break;
        double four[4] = {sums[j], sums[j + 1], sums[j + 2], sums[j + 3]};
        const double total = sum_trees(addition, four);
        if (lane_index() / 4 == j / 4) own = total;
      }
      tree.add(own);
    });
    return tree.take_total();
  }

  __device__ __forceinline__ double deviation(int i) const { return samples.deviation(i * step, origin); }
  __device__ __forceinline__ double time(int i) const {
    return (times.data != nullptr ? times.deviation(i * times_step, first_time)
                                  : 0.5 * (2 * i + 1 - length)) *
           scale;
  }

  /// Gives the first `count` polynomials of Arnoldi's process, and returns the next as far as it is known.
  __device__ __forceinline__ double replay(int i, bool gap, int count, Terms& basis) const {
    const double at = time(i);
    double value = gap ? 0 : 1;
#pragma unroll
    for (int j = 0; j < most_terms; ++j) {
#pragma unroll
      for (int k = 0; k < 2 * j; ++k) value = fnma(steps.overlaps[j][k / j][k % j], basis[k % j], value);
      if (j == count) break;
      basis[j] = Normaliser{steps.factors[j]}(value);
      value = at * basis[j];
      if (j + 1 == terms) break;
    }
    return value;
  }

  /// Calls `use(j, basis)` for each of Gram's polynomials on a strand, whose deviations it loads into `x`.
  template <class Use>
  __device__ __forceinline__ void for_each_gram(int first, Strand& x, const Use& use) const {
    if (samples.dtype == DType::float32) {
      const AnySamples floats{samples.data, DType::float32};
#pragma unroll
      for (int k = 0; k < strand_length; ++k)
        x[k] = floats.deviation(min(first + k * strands_per_chunk, length - 1) * step, origin);
    } else {
#pragma unroll 1
      for (int i = first; i < first + chunk_length; i += strands_per_chunk) {
#pragma unroll
        for (int k = 1; k < strand_length; ++k) x[k - 1] = x[k];
        x[strand_length - 1] = deviation(min(i, length - 1));
      }
    }
    const double start = 0.5 * (2 * first + 1 - length) * scale;
    Strand at, previous, basis;
#pragma unroll
    for (int k = 0; k < strand_length; ++k) {
      if (first + k * strands_per_chunk >= length) x[k] = 0;
      at[k] = fma(static_cast<double>(k * strands_per_chunk), scale, start);
      previous[k] = 0;
      basis[k] = 1;
    }
    const auto raise = [&](int j, const Strand& last, Strand& before) {
#pragma unroll
      for (int k = 0; k < strand_length; ++k)
        before[k] = GramPolynomials::next(steps.factors[j - 1], at[k], last[k], before[k]);
      use(j, before);
    };
    use(0, basis);
#pragma unroll 1
    for (int j = 1; j < terms; j += 2) {
      raise(j, basis, previous);
      if (j + 1 < terms) raise(j + 1, previous, basis);
    }
  }

  __device__ __forceinline__ void keep(double* to, int count, double value) const {
    __syncwarp();
    if (lane_index() < count) to[lane_index()] = value;
    __syncwarp();
  }

  __device__ __forceinline__ void fit_evenly() {
    const double n = length;
    keep(steps.factors, terms, lane_index() > 0 ? GramPolynomials::b_of(lane_index(), n) : 0);
    double squared_norm = n;
    for (int j = 1; j <= min(lane_index(), terms - 1); ++j) squared_norm *= steps.factors[j];
    const products::Addition<double> addition;
    for_each_strand([&](int first) {
      Strand x = {};
      double own = 0;
      for_each_gram(first, x, [&](int j, const Strand& basis) {
        double sum = 0;
#pragma unroll
        for (int k = 0; k < strand_length; ++k) sum = fma(x[k], basis[k], sum);
        sum = sum_lanes(addition, sum, warp_size);
        if (lane_index() == j) own = sum;
      });
      tree.add(own);
    });
    keep(steps.coefficients, terms, tree.take_total() * (1 / squared_norm));
  }

  template <class Write>
  __device__ __forceinline__ void subtract_evenly(const Write& write) const {
    for_each_strand([&](int first) {
      Strand x = {};
      for_each_gram(first, x, [&](int j, const Strand& basis) {
#pragma unroll
        for (int k = 0; k < strand_length; ++k) x[k] = fnma(steps.coefficients[j], basis[k], x[k]);
      });
#pragma unroll
      for (int k = 0; k < strand_length; ++k) {
        if (first + k * strands_per_chunk < length) write(first + k * strands_per_chunk, x[k]);
      }
    });
  }

  __device__ __forceinline__ void fit_by_arnoldi() {
    // For each polynomial, two rounds of overlaps and then the norm. Last come the coefficients.
#pragma unroll 1
    for (int stage = 2; stage <= 3 * terms; ++stage) {
      const int known = stage / 3, round = stage % 3;
      const int count = round == 2 ? 1 : known;
      const double total = sum(count, [&](int i, Terms& sums) {
        const double x = skip_nan || known == terms ? deviation(i) : 0;
        const bool gap = skip_nan && is_nan(x);
        Terms basis;
        const double newest = replay(i, gap, known, basis);
        const double row = known < terms ? newest : gap ? 0 : x;
        if (round == 2) basis[0] = newest;
#pragma unroll
        for (int j = 0; j < most_terms; ++j) {
          if (j == count) break;
          sums[j] = fma(row, basis[j], sums[j]);
        }
      });
      keep(known == terms ? steps.coefficients
           : round == 2   ? steps.factors + known
                          : steps.overlaps[known][round],
           count, round == 2 ? Normaliser::of(total).factor : total);
    }
  }

  __device__ __forceinline__ double residual(int i) const {
    double x = deviation(i);
    Terms basis;
    replay(i, false, terms, basis);  // A gap stays NaN in any case.
#pragma unroll
    for (int j = 0; j < most_terms; ++j) {
      if (j == terms) break;
      x = fnma(steps.coefficients[j], basis[j], x);
    }
    return x;
  }

  Steps& steps;
  SumTree<products::Addition<double>>& tree;
  AnySamples samples, times;
  Index step, times_step;
  int length, terms;
  bool skip_nan;
  std::uint64_t origin, first_time;
  double scale;
};

__global__ void __launch_bounds__(threads, 4)
    listed_polynomials_kernel(Index first_block, AnyRows rows, Listed listed, int order, AnySamples times,
                              Index times_step, int time_bytes, bool skip_nan) {
  __shared__ Steps steps[listed_warps];
  const WarpStretch stretch(first_block, rows.set, listed);
  const auto [row, first, length] = stretch;
  if (length == 0) return;
  const products::Addition<double> addition;
  SumTree tree(addition);
  Fit fit{steps[warp_index()],
          tree,
          {rows.sample(row.outer, row.inner, first), rows.dtype},
          times,
          rows.x.strides.step,
          times_step,
          length,
          min(order + 1, length),
          skip_nan};
  stretch.prefetch_ahead(rows.set, rows.x.data, rows.x.strides, rows.sample_bytes);
  const int present =
      skip_nan ? stretch.first_present([&](int i) { return is_nan(fit.samples.value(i * fit.step)); }) : 0;
  fit.origin = fit.samples.origin(present * fit.step);
  fit.scale = GramPolynomials::spacing_of(length);
  if (times.data != nullptr) {
    fit.times.data = static_cast<const char*>(times.data) + first * times_step * time_bytes;
    fit.first_time = fit.times.origin(0);
    fit.scale = 1;
    double largest = 0;
    for (int i = lane_index(); i < length; i += warp_size) largest = max(largest, abs(fit.time(i)));
    for (int mask = 1; mask < warp_size; mask *= 2) largest = max(largest, shuffle_xor(largest, mask));
    fit.scale = power_of_two(-exponent_of(largest));
  }

  const Index start = rows.out.strides.offset(row.outer, row.inner) + first * rows.out.strides.step;
  const bool is_double = rows.sample_bytes >= 4 && rows.dtype != DType::float32;
  const auto write = [&](int i, double residual) {
    const Index at = start + i * rows.out.strides.step;
    if (is_double) static_cast<double*>(rows.out.data)[at] = residual;
    if (!is_double) static_cast<float*>(rows.out.data)[at] = static_cast<float>(residual);
  };
  if (times.data == nullptr && !skip_nan) {
    fit.fit_evenly();
    return fit.subtract_evenly(write);
  }
  for (int i = lane_index(); i < 2 * fit.terms * (most_terms + 1); i += warp_size)
    reinterpret_cast<double*>(fit.steps.overlaps)[i] = 0;
  __syncwarp();
  fit.fit_by_arnoldi();
#pragma unroll 1
  for (int i = lane_index(); i < length; i += warp_size) write(i, fit.residual(i));
}

}  // namespace

void remove_listed_polynomials_on_gpu(Executor& executor, const AnyRows& rows, const Listed& listed,
                                      int order, const ConstArrayView& times, bool skip_nan) {
  const double terms = order + 1;
  const auto samples =
      static_cast<double>(listed_warps * std::clamp<Index>(2 * rows.set.length / listed.count,
                                                           strands_per_chunk, longest_listed_stretch));
  const double operations = times.data == nullptr && !skip_nan ? 16 * terms : (terms * terms + 60) * terms;
  const Grid grid{
      ceil_div(rows.set.count() * listed.count, listed_warps),
      threads,
      {32 * samples, arithmetic_cycles<double>(executor.gpu().properties(), operations * samples)}};
  const Index step = times.data != nullptr ? times.strides[0] : 0;
  launch(executor.gpu(), listed_polynomials_kernel, grid, rows, listed, order,
         AnySamples{times.data, times.dtype}, step, size_of(times.dtype), skip_nan);
}

}  // namespace twinkern::jobs::rows
