/// A step of an FFT in place whose radix is too large for registers, as a product with a dense matrix.
#pragma once

#include "poisson/direct/in_place_blocks.hpp"

namespace twinkern::jobs::poisson {

/// Without tensor cores, a thread finds so many outputs and their mirror images.
constexpr int outputs_per_thread = 4;
/// With them, a warp finds tiles of so many outputs of so many butterflies.
constexpr int outputs_per_tile = 16, columns_per_tile = 8;

TWINKERN_SHARED int threads_per_butterfly(int radix) { return radix / 2 / outputs_per_thread + 1; }

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 900
/// Adds a product of 16 x 4 and 4 x 8. Hopper's float64 tensor cores do that by fused multiply-adds, in
/// order.
__device__ __forceinline__ void add_product(double (&sum)[4], double upper, double lower, double column) {
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(sum[0]), "+d"(sum[1]), "+d"(sum[2]), "+d"(sum[3])
      : "d"(upper), "d"(lower), "d"(column));
}

/// The columns are the butterflies of all the block's lines. A warp takes `Tiles` tiles of them, and the
/// block as many at a time as it has warps for all their outputs.
template <int Tiles>
__device__ __forceinline__ void multiply_on_tensor_cores(const InPlaceStep& step, const Twiddle* rotations,
                                                         const InPlaceBlocks& blocks, Slot* memory) {
  constexpr int width = Tiles * columns_per_tile;
  const int radix = step.radix, half = radix / 2, pitch = rotations_per_row(radix);
  const int warps = pitch / outputs_per_tile, groups = static_cast<int>(blockDim.x) / gpu::warp_size / warps;
  const int group = gpu::warp_index() / warps, row = gpu::lane_index() / 4, depth = gpu::lane_index() % 4;
  const int q = (gpu::warp_index() - group * warps) * outputs_per_tile + row;
  const int columns = step.butterflies.value << blocks.pairs_log2;
#pragma unroll 1
  for (int start = 0; start < columns; start += groups * width) {
    const int first = start + group * width;
    const bool has_columns = group < groups && first < columns;
    const int lanes_column = min(first + gpu::lane_index() % width, columns - 1);
    // Neighbouring columns are in neighbouring memory banks; see plan_blocks.
    const bool by_lines = 1 << blocks.run_log2 >= slots_per_access;
    const int pair =
        by_lines ? step.butterflies.into(lanes_column) : lanes_column & ((1 << blocks.pairs_log2) - 1);
    const int butterfly =
        by_lines ? lanes_column - pair * step.butterflies.value : lanes_column >> blocks.pairs_log2;
    const int lanes_place = pair * blocks.pitch + step.place_of(butterfly).first;
    const auto slots_of = [&](int column) { return memory + gpu::shuffle(lanes_place, column); };
    double even[Tiles][2][4] = {}, odd[Tiles][2][4] = {};
    if (has_columns) {
      // A tile's columns are in the order 0, 4, 1, 5 and so on, which spreads them over the memory banks.
      const Slot* inputs[Tiles];
#pragma unroll
      for (int tile = 0; tile < Tiles; ++tile) {
        inputs[tile] = slots_of(tile * columns_per_tile + row / 2 + row % 2 * 4);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const Slot x = *slots_of(tile * columns_per_tile + depth + 4 * i);
          even[tile][0][i] = even[tile][0][i + 2] = x.re, even[tile][1][i] = even[tile][1][i + 2] = x.im;
        }
      }
      const Twiddle* next = rotations + depth * pitch + q;
      Twiddle next_upper = from_table(next), next_lower = from_table(next + 8);
#pragma unroll 1
      for (int base = 1; base <= half; base += 4) {
        const Twiddle upper = next_upper, lower = next_lower;
        next += base + 4 <= half ? 4 * pitch : 0;
        next_upper = from_table(next), next_lower = from_table(next + 8);
        const int t = base + depth;
#pragma unroll
        for (int tile = 0; tile < Tiles; ++tile) {
          // Past the end the table has -0, so that the product changes no sum.
          Slot sum{}, difference{};
          if (t <= half)
            sum = inputs[tile][t * step.stride], difference = inputs[tile][(radix - t) * step.stride];
          add_product(even[tile][0], upper.re, lower.re, sum.re);
          add_product(even[tile][1], upper.re, lower.re, sum.im);
          add_product(odd[tile][0], upper.im, lower.im, difference.re);
          add_product(odd[tile][1], upper.im, lower.im, difference.im);
        }
      }
    }
    if (warps > 1) {
      __syncthreads();
    } else {
      __syncwarp();
    }
#pragma unroll
    for (int i = 0; i < 2 * Tiles; ++i) {
      const int tile = i / 2, column = tile * columns_per_tile + depth + i % 2 * 4;
      Slot* slots = slots_of(column);
      if (!has_columns || first + column >= columns) continue;
#pragma unroll
      for (int lower = 0; lower < 2; ++lower) {
        const int at = i % 2 + 2 * lower;
        OddOutputs<1, double> outputs;
        outputs.even[0] = {even[tile][0][at], even[tile][1][at]};
        outputs.odd[0] = {odd[tile][0][at], odd[tile][1][at]};
        outputs.write(radix, q + 8 * lower,
                      [&](int k, const Complex<double>& y) { slots[k * step.stride] = y; });
      }
    }
  }
}
#endif

/// The team takes as many butterflies at a time as it has threads for all their outputs.
TWINKERN_SHARED void multiply_by_threads(const InPlaceStep& step, const Twiddle* rotations, const Team& team,
                                         Slot* buffer) {
  const int threads = threads_per_butterfly(step.radix), most = max(team.size / threads, 1);
  TWINKERN_ROLLED
  for (int first = 0; first < step.butterflies.value; first += most) {
    const int count = min(most, step.butterflies.value - first);
    const auto slots_of = [&](int i)
                              TWINKERN_INLINED { return buffer + step.place_of(first + i % count).first; };
    team.exchange(
        count * threads,
        [&](int i) TWINKERN_INLINED {
          const Slot* slots = slots_of(i);
          return odd_outputs<outputs_per_thread>(
              step.radix, i / count * outputs_per_thread, rotations,
              [&](int t) TWINKERN_INLINED { return Complex<double>(slots[t * step.stride]); });
        },
        [&](int i, const OddOutputs<outputs_per_thread, double>& outputs) TWINKERN_INLINED {
          Slot* slots = slots_of(i);
          outputs.write(step.radix, i / count * outputs_per_thread,
                        [&](int q, const Complex<double>& y)
                            TWINKERN_INLINED { slots[q * step.stride] = y; });
        });
  }
}

/// `memory` is the block's, and `buffer` the team's part of it.
TWINKERN_SHARED void run_large_step(const InPlaceStep& step, const Twiddle* numbers,
                                    [[maybe_unused]] const InPlaceBlocks& blocks, const Team& team,
                                    [[maybe_unused]] Slot* memory, Slot* buffer) {
  const int radix = step.radix;
  const bool has_factors = step.factors != InPlaceStep::Factors::none;
  // Inputs t and radix - t become their sum and their difference.
  struct Mirrored {
    int low, high;
    Complex<double> values[2], factors[2];
  };
  const auto load = [&](int i) TWINKERN_INLINED {
    const int t = 1 + step.butterflies.into(i);
    const InPlaceStep::Place place = step.place_of(i - (t - 1) * step.butterflies.value);
    Mirrored pair{};
    pair.low = place.first + t * step.stride, pair.high = place.first + (radix - t) * step.stride;
    pair.values[0] = buffer[pair.low], pair.values[1] = buffer[pair.high];
    if (has_factors) {
      pair.factors[0] = from_table(numbers + place.factor + t * step.factors_per_row);
      pair.factors[1] = from_table(numbers + place.factor + (radix - t) * step.factors_per_row);
    }
    return pair;
  };
  team.share_in_batches<4>(
      step.butterflies.value * (radix / 2), load, [&](int, const Mirrored& pair) TWINKERN_INLINED {
        const Complex<double> low = has_factors ? times(pair.values[0], pair.factors[0]) : pair.values[0];
        const Complex<double> high = has_factors ? times(pair.values[1], pair.factors[1]) : pair.values[1];
        buffer[pair.low] = low + high;
        buffer[pair.high] = low - high;
      });
  Team::wait();
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 900
  // Two tiles halve the loads of the matrix, if they leave no warp idle.
  if ((step.butterflies.value << blocks.pairs_log2) * rotations_per_row(radix) >=
      8 * static_cast<int>(blockDim.x)) {
    multiply_on_tensor_cores<2>(step, numbers + step.rotations, blocks, memory);
  } else {
    multiply_on_tensor_cores<1>(step, numbers + step.rotations, blocks, memory);
  }
#else
  multiply_by_threads(step, numbers + step.rotations, team, buffer);
#endif
}

}  // namespace twinkern::jobs::poisson
