/// A step of an FFT in place whose radix is too large for registers, as a product with a dense matrix.
#pragma once

#include "poisson/direct/in_place_blocks.hpp"

namespace twinkern::jobs::poisson {

/// Without tensor cores, a thread finds so many outputs and their mirror images.
constexpr int outputs_per_thread = 4;
/// With them, a warp finds so many, for `columns_per_warp` butterflies.
constexpr int outputs_per_warp = 16, columns_per_warp = 8;

TWINKERN_SHARED int threads_per_butterfly(int radix) { return radix / 2 / outputs_per_thread + 1; }

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 900
/// Adds a product of 16 x 4 and 4 x 8. Hopper's float64 tensor cores do that by fused multiply-adds, in order.
__device__ __forceinline__ void add_product(double (&sum)[4], double upper, double lower, double column) {
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(sum[0]), "+d"(sum[1]), "+d"(sum[2]), "+d"(sum[3])
      : "d"(upper), "d"(lower), "d"(column));
}

/// The columns are the butterflies of all the block's lines. The block takes as many at a time as it has warps
/// for all their outputs.
__device__ __forceinline__ void multiply_on_tensor_cores(const InPlaceStep& step, const Twiddle* rotations,
                                                         const InPlaceBlocks& blocks, Slot* memory) {
  const int radix = step.radix, half = radix / 2, pitch = rotations_per_row(radix);
  const int warps = pitch / outputs_per_warp, tiles = static_cast<int>(blockDim.x) / gpu::warp_size / warps;
  const int own_tile = gpu::warp_index() / warps, row = gpu::lane_index() / 4, depth = gpu::lane_index() % 4;
  const int q = (gpu::warp_index() - own_tile * warps) * outputs_per_warp + row;
  const int columns = step.butterflies.value << blocks.pairs_log2;
  const auto slots_of = [&](int column) {
    column = min(column, columns - 1);
    return memory + (column & ((1 << blocks.pairs_log2) - 1)) * blocks.pitch + step.place_of(column >> blocks.pairs_log2).first;
  };
#pragma unroll 1
  for (int start = 0; start < columns; start += tiles * columns_per_warp) {
    const int first = start + own_tile * columns_per_warp;
    const bool has_tile = own_tile < tiles && first < columns;
    // The tile's columns are in the order 0, 4, 1, 5 and so on, which spreads them over the memory banks.
    Slot* own[2] = {slots_of(first + depth), slots_of(first + depth + 4)};
    double even[2][4], odd[2][4] = {};
    if (has_tile) {
#pragma unroll
      for (int i = 0; i < 4; ++i) even[0][i] = own[i % 2]->re, even[1][i] = own[i % 2]->im;
      const Slot* inputs = slots_of(first + row / 2 + row % 2 * 4);
#pragma unroll 2
      for (int base = 1; base <= half; base += 4) {
        // Past the end the product is -0, which changes no sum.
        const int t = min(base + depth, half);
        const bool exists = base + depth <= half;
        const Twiddle* of_row = rotations + (t - 1) * pitch + q;
        const Twiddle none{-0.0, -0.0};
        const Twiddle upper = exists ? from_table(of_row) : none, lower = exists ? from_table(of_row + 8) : none;
        const Complex<double> sum = exists ? inputs[t * step.stride] : Slot{};
        const Complex<double> difference = exists ? inputs[(radix - t) * step.stride] : Slot{};
        add_product(even[0], upper.re, lower.re, sum.re);
        add_product(even[1], upper.re, lower.re, sum.im);
        add_product(odd[0], upper.im, lower.im, difference.re);
        add_product(odd[1], upper.im, lower.im, difference.im);
      }
    }
    if (warps > 1) __syncthreads(); else __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (!has_tile || first + depth + i % 2 * 4 >= columns) continue;
      OddOutputs<1, double> outputs;
      outputs.even[0] = {even[0][i], even[1][i]};
      outputs.odd[0] = {odd[0][i], odd[1][i]};
      outputs.write(radix, q + i / 2 * 8, [&](int k, const Complex<double>& y) { own[i % 2][k * step.stride] = y; });
    }
  }
}
#endif

/// The team takes as many butterflies at a time as it has threads for all their outputs.
TWINKERN_SHARED void multiply_by_threads(const InPlaceStep& step, const Twiddle* rotations, const Team& team, Slot* buffer) {
  const int threads = threads_per_butterfly(step.radix), most = max(team.size / threads, 1);
  TWINKERN_ROLLED
  for (int first = 0; first < step.butterflies.value; first += most) {
    const int count = min(most, step.butterflies.value - first);
    const auto slots_of = [&](int i) TWINKERN_INLINED { return buffer + step.place_of(first + i % count).first; };
    team.exchange(
        count * threads,
        [&](int i) TWINKERN_INLINED {
          const Slot* slots = slots_of(i);
          return odd_outputs<outputs_per_thread>(step.radix, i / count * outputs_per_thread, rotations,
                                                 [&](int t) TWINKERN_INLINED { return Complex<double>(slots[t * step.stride]); });
        },
        [&](int i, const OddOutputs<outputs_per_thread, double>& outputs) TWINKERN_INLINED {
          Slot* slots = slots_of(i);
          outputs.write(step.radix, i / count * outputs_per_thread,
                        [&](int q, const Complex<double>& y) TWINKERN_INLINED { slots[q * step.stride] = y; });
        });
  }
}

/// `memory` is the block's, and `buffer` the team's part of it.
TWINKERN_SHARED void run_large_step(const InPlaceStep& step, const Twiddle* numbers, [[maybe_unused]] const InPlaceBlocks& blocks,
                                    const Team& team, [[maybe_unused]] Slot* memory, Slot* buffer) {
  const int radix = step.radix;
  TWINKERN_ROLLED
  for (int i = team.member; i < step.butterflies.value * (radix / 2); i += team.size) {
    const int t = 1 + step.butterflies.into(i);
    const InPlaceStep::Place place = step.place_of(i - (t - 1) * step.butterflies.value);
    Slot* slots = buffer + place.first;
    Complex<double> low = slots[t * step.stride], high = slots[(radix - t) * step.stride];
    if (step.factors != InPlaceStep::Factors::none) {
      low = times(low, from_table(numbers + place.factor + t * step.factors_per_row));
      high = times(high, from_table(numbers + place.factor + (radix - t) * step.factors_per_row));
    }
    slots[t * step.stride] = low + high;
    slots[(radix - t) * step.stride] = low - high;
  }
  Team::wait();
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 900
  multiply_on_tensor_cores(step, numbers + step.rotations, blocks, memory);
#else
  multiply_by_threads(step, numbers + step.rotations, team, buffer);
#endif
}

}  // namespace twinkern::jobs::poisson
