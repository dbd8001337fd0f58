/// A window of 3 by 3, which needs no histogram. A point's rank is the number of points before it in the
/// window that have its label, and the sum of the terms is that of steps[rank].
///
/// A thread slides two windows, a warp's width apart. Labels are compared two at a time as 16-bit floats,
/// among which the missing label is NaN and so equals none. The three ranks of a row are the digits of one
/// index.
#include <cuda_fp16.h>

#include "entropy/gpu/kernels.cuh"

namespace twinkern::jobs::entropy {
namespace {

using namespace gpu;

/// One for each byte.
constexpr int threads = 256;
constexpr int side = 3, ranks = side * side;
/// The patterns below this one, infinity, are distinct numbers.
constexpr std::uint32_t most_labels = 0x7c00;
constexpr std::uint16_t missing_label = 0xffff;
/// From 1024 on, the pattern of a 16-bit float counts whole numbers.
constexpr unsigned origin = 0x6400;

struct Plan {
  LabelPass pass;  ///< Its first input has bytes that its table makes labels of, or else the labels.
  const int* steps;
  Index pairs;  ///< Of a line, in whole warps.
  int stretch;
};

/// A row of two windows, as it was read and as labels.
struct Loaded {
  unsigned elements[side][2];
  unsigned beyond;
};
struct Row {  // NOLINT(bugprone-reserved-identifier): the name is in the copy that clang writes.
  __half2 labels[side];
};

/// Adds to `index` the digits of how many of the labels of `earlier` each of `row` equals. In one row, only
/// those before it are counted.
template <bool SameRow>
__device__ __forceinline__ __half2 add_ranks(__half2 index, const Row& row, const Row& earlier) {
#pragma unroll
  for (int i = 0, weight = 1; i < side; ++i, weight *= ranks) {
#pragma unroll
    for (int j = 0; j < (SameRow ? i : side); ++j)
      index = __hfma2(__heq2(row.labels[i], earlier.labels[j]), __float2half2_rn(static_cast<float>(weight)),
                      index);
  }
  return index;
}

template <class Element>
__global__ void __launch_bounds__(threads, 4)
    by_ranks_kernel(Index first_block, Slide slide, const __grid_constant__ Plan plan) {
  constexpr bool has_bytes = sizeof(Element) == 1;
  const LabelPass& pass = plan.pass;
  __shared__ std::uint16_t of_byte[threads];
  if (has_bytes)
    of_byte[threadIdx.x] = min<std::uint32_t>(pass.first_coder.table[threadIdx.x], missing_label);
  __shared__ int of_row[ranks * ranks * ranks];
  for (int i = thread_index(); i < ranks * ranks * ranks; i += threads)
    of_row[i] = plan.steps[i % ranks] + plan.steps[i / ranks % ranks] + plan.steps[i / ranks / ranks];
  __syncthreads();

  const auto [line, pair] = divide((first_block + blockIdx.x) * threads + thread_index(), plan.pairs);
  const auto [part, y] = divide(line, slide.outputs.y);
  const Index first = part * plan.stretch, x = 2 * pair - lane_index();
  if (first >= slide.outputs.z || x >= slide.outputs.x) return;
  const int length = static_cast<int>(min<Index>(slide.outputs.z - first, plan.stretch));
  // Where there is no second window, the first is done twice.
  const int second = x + warp_size < slide.outputs.x ? warp_size : 0;
  // A point beyond the border is read from elsewhere, and has all its bits set if the border is cropped.
  unsigned offsets[side][2], beyond[side] = {};
#pragma unroll
  for (int i = 0; i < 2 * side; ++i) {
    auto at = static_cast<int>(pass.corner.x + x) + i % 2 * second + i / 2;
    const bool inside = pass.resolve(at, static_cast<int>(pass.image.x));
    offsets[i / 2][i % 2] = inside ? at * static_cast<unsigned>(pass.first.strides.x) : 0;
    if (!inside) beyond[i / 2] |= missing_label << i % 2 * 16;
  }
  const Element* plane =
      static_cast<const Element*>(pass.first.data) + (pass.corner.y + y) * pass.first.strides.y;
  auto next = static_cast<int>(pass.corner.z + first);
  const auto load = [&] {
    int z = next++;
    const bool inside = pass.resolve(z, static_cast<int>(pass.image.z));
    const Element* line = plane + (inside ? z : 0) * pass.first.strides.z;
    Loaded loaded{.beyond = inside ? 0 : ~0U};
#pragma unroll
    for (int i = 0; i < 2 * side; ++i) loaded.elements[i / 2][i % 2] = __ldg(line + offsets[i / 2][i % 2]);
    return loaded;
  };
  const auto row_of = [&](const Loaded& loaded) {
    const auto label = [&](int i, int w) -> unsigned {
      return has_bytes ? of_byte[loaded.elements[i][w]] : loaded.elements[i][w];
    };
    Row row;
#pragma unroll
    for (int i = 0; i < side; ++i)
      row.labels[i] = bit_cast<__half2>((label(i, 0) + (label(i, 1) << 16)) | beyond[i] | loaded.beyond);
    return row;
  };

  // Each row adds to the three windows that it is the first, the second and the last row of.
  Row rows[side] = {};
  int sums[side][2] = {};
  __half2 points[side] = {};
  const __half2 zero = bit_cast<__half2>(origin * 0x10001);
  // The dot product takes out a window's half, and scales it to an offset.
  const auto number = [](const __half2& both, int w, unsigned scale) {
    return __dp2a_lo(bit_cast<unsigned>(both), scale << 8 * w, 0 - origin * scale);
  };
  const auto sum_at = [&](unsigned offset) {
    return *reinterpret_cast<int*>(reinterpret_cast<char*>(of_row) + offset);
  };
  const auto take = [&](const Row& row) {
    __half2 counted = __heq2(row.labels[0], row.labels[0]);
#pragma unroll
    for (int i = 1; i < side; ++i) counted = __hadd2(counted, __heq2(row.labels[i], row.labels[i]));
    __half2 indices[side] = {add_ranks<true>(zero, row, row)};
#pragma unroll
    for (int r = 1; r < side; ++r) indices[r] = add_ranks<false>(indices[r - 1], row, rows[r - 1]);
#pragma unroll
    for (int r = side - 1; r >= 0; --r) {
      rows[r] = r > 0 ? rows[r - 1] : row;
      points[r] = __hadd2(r > 0 ? points[r - 1] : zero, counted);
#pragma unroll
      for (int w = 0; w < 2; ++w)
        sums[r][w] = (r > 0 ? sums[r - 1][w] : 0) + sum_at(number(indices[r], w, sizeof(int)));
    }
  };
  take(row_of(load()));
  take(row_of(load()));
  Loaded loaded = load();
  Sink sink{Sink::Action::entropy, slide.sink.terms,
            slide.sink.out + slide.sink.out_strides.offset(first, y, x), slide.sink.out_strides};
#pragma unroll 2
  for (int z = 0; z < length; ++z, sink.out += sink.out_strides.z) {
    take(row_of(std::exchange(loaded, load())));
#pragma unroll
    for (int w = 0; w < 2; ++w)
      sink.store(0, 0, w * second, sums[side - 1][w], number(points[side - 1], w, 1));
  }
}

}  // namespace

bool slide_by_ranks(Executor& executor, const Stencil& stencil, const Slide& slide, const LabelPass& pass) {
  const Box &window = stencil.widths, &outputs = slide.outputs;
  if (window.z != side || window.y != 1 || window.x != side || slide.missing > most_labels ||
      slide.sink.action != Sink::Action::entropy)
    return false;
  const Index pairs = ceil_div(outputs.x, 2 * warp_size) * warp_size, columns = outputs.y * pairs;
  const Index resident = Index{executor.gpu().properties().multiprocessors} * 1024;
  const Index stretch = best_stretch(outputs.z, columns, resident, 4, 64);
  Plan plan{pass, stencil.steps, pairs, static_cast<int>(stretch)};
  const Index along_x = pass.first.strides.x;
  const bool reads_bytes = pass.one_table && pass.first.dtype <= DType::uint8 && along_x >= 0 &&
                           along_x * pass.image.x < 1 << 30 && pass.image.z < 1 << 29;
  if (!reads_bytes) {
    const Box padded = stencil.padded(outputs);
    const NarrowLabels labels = write_narrow_labels(executor, padded, pass, missing_label);
    plan.pass = {.first = {labels.data, DType::uint16, labels.strides},
                 .border = Border::crop,
                 .image = padded,
                 .corner = {0, 0, 0}};
  }
  launch(executor.gpu(), reads_bytes ? by_ranks_kernel<std::uint8_t> : by_ranks_kernel<std::uint16_t>,
         {ceil_div(columns * ceil_div(outputs.z, stretch), threads),
          threads,
          {0, 2.0 * threads * static_cast<double>(stretch + 4)}},
         slide, plan);
  return true;
}

}  // namespace twinkern::jobs::entropy
