/// The passes over a whole input on the GPU, by batches.
#include <limits>

#include "entropy/gpu/batches.cuh"
#include "entropy/gpu/kernels.cuh"
#include "entropy/sweeps.hpp"
#include "entropy/tails.hpp"

namespace twinkern::jobs::entropy {
namespace {

using namespace gpu;

class DigitReader {
 public:
  static TWINKERN_SHARED int shared_bytes(const NextDigit& /*pass*/) { return 0; }

  __device__ __forceinline__ explicit DigitReader(const NextDigit& pass) : pass_(pass) {}

  __device__ __forceinline__ void classify(Batch& batch, int (&slots)[Batch::points]) const {
    const Source& input = pass_.input;
    batch.apply_mask(pass_.mask);
    if (input.dtype == DType::float32) {
      batch.read<float>(input, [&](int i, float value) { slots[i] = pass_.slot_of_value(value); });
    } else if (input.dtype == DType::float64) {
      batch.read<double>(input, [&](int i, double value) { slots[i] = pass_.slot_of_value(value); });
    } else if (input.dtype != DType::boolean && input.dtype <= DType::uint16) {
      batch.read_patterns(input, [&](int i, unsigned bits) { slots[i] = pass_.slot_of_pattern(bits); });
    } else {
      batch.one_by_one(batch.counted, slots, [&](Index x) { return pass_.slot(batch.z, batch.y, x); });
    }
    batch.drop(slots, -1);
  }

 private:
  const NextDigit& pass_;
};

/// A block has `lines` counts in shared memory. If they are too few for all the slots, each goes to the first
/// slot that hashes to it, and the other slots are counted in global memory.
template <class Reader, class Pass>
__global__ void __launch_bounds__(Sweep::threads, 2)
    tally_kernel(Index first_block, Sweep sweep, const __grid_constant__ Pass pass, std::uint64_t* counts,
                 int lines, bool hashes) {
  constexpr int vacant = -1;
  const Reader reader(pass);
  unsigned* own = shared_memory<unsigned>() + Reader::shared_bytes(pass) / 4;
  int* owners = reinterpret_cast<int*>(own + lines);
  for (int i = thread_index(); i < lines; i += Sweep::threads) {
    own[i] = 0;
    if (hashes) owners[i] = vacant;
  }
  __syncthreads();
  sweep.visit_block(first_block + blockIdx.x, [&](Batch& batch) {
    int slots[Batch::points] = {};
    reader.classify(batch, slots);
    if (!hashes) {
#pragma unroll
      for (int i = 0; i < Batch::points; ++i) {
        if (batch.counts(i)) atomicAdd(own + slots[i], 1U);
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < Batch::points; ++i) {
      if (!batch.counts(i)) continue;
      const unsigned line = __umulhi(slots[i] * 0x9e3779b1U, lines);
      int owner = Numbering::peek(owners + line);
      if (owner == vacant) owner = atomicCAS(owners + line, vacant, slots[i]);
      if (owner == vacant || owner == slots[i]) {
        atomicAdd(own + line, 1U);
      } else {
        add_atomically(counts + slots[i], 1);
      }
    }
  });
  __syncthreads();
  for (int i = thread_index(); i < lines; i += Sweep::threads) {
    if (own[i] != 0) add_atomically(counts + (hashes ? owners[i] : i), own[i]);
  }
}

template <class Reader, class Pass>
void tally_with(Executor& executor, const Box& box, const Pass& pass, std::uint64_t* counts, Index slots) {
  const DeviceProperties& device = executor.gpu().properties();
  const Index spare_bytes = device.shared_bytes - Reader::shared_bytes(pass);
  // Two blocks fit on a multiprocessor.
  const Index most_bytes =
      max<Index>(spare_bytes - device.shared_bytes / 2 - 2048, min<Index>(spare_bytes, 32 << 10));
  const bool hashes = 4 * slots > spare_bytes;
  const Index lines = hashes ? min(most_bytes / 8, max(box.size() / 256, Sweep::least_points)) : slots;
  const Sweep sweep(box, device, max(Sweep::least_points, lines));
  launch(executor.gpu(), tally_kernel<Reader, Pass>,
         sweep.grid(device, Reader::shared_bytes(pass) + (hashes ? 8 : 4) * lines), sweep, pass, counts,
         static_cast<int>(lines), hashes);
}

__global__ void __launch_bounds__(Sweep::threads, 2)
    label_kernel(Index first_block, Sweep sweep, const __grid_constant__ LabelPass pass, bool narrow) {
  const Labeller labeller(pass);
  __syncthreads();
  sweep.visit_block(first_block + blockIdx.x, [&](const Batch& place) {
    Batch batch = place;
    batch.z += pass.corner.z;
    batch.y += pass.corner.y;
    batch.x += pass.corner.x;
    if (!pass.resolve(batch.z, pass.image.z) || !pass.resolve(batch.y, pass.image.y)) batch.counted = 0;
    if (batch.counted != 0 && (batch.x < 0 || batch.x + batch.beyond[Batch::points - 1] >= pass.image.x)) {
      const auto first = static_cast<int>(std::exchange(batch.x, 0));
#pragma unroll
      for (int i = 0; i < Batch::points; ++i) {
        int x = first + static_cast<int>(place.beyond[i]);
        const bool inside = pass.resolve(x, static_cast<int>(pass.image.x));
        batch.beyond[i] = inside ? x : 0;
        if (!inside) batch.counted &= ~(1U << i);
      }
    }
    int labels[Batch::points] = {};
    if (batch.counted != 0) labeller.classify(batch, labels);
    const auto write = [&](auto* to) {
      to += pass.strides.offset(place.z, place.y, place.x);
#pragma unroll
      for (int i = 0; i < Batch::points; ++i) {
        if (place.counts(i)) to[i << sweep.lanes_log2] = batch.counts(i) ? labels[i] : pass.missing;
      }
    };
    narrow ? write(reinterpret_cast<std::uint16_t*>(pass.labels)) : write(pass.labels);
  });
}

void launch_labels(Executor& executor, const Box& box, const LabelPass& pass, bool narrow) {
  const Executor::Stage preparing(executor);
  const DeviceProperties& device = executor.gpu().properties();
  const Sweep sweep(box, device);
  launch(executor.gpu(), label_kernel, sweep.grid(device, Labeller::shared_bytes(pass)), sweep, pass, narrow);
}

template <class T>
__device__ __forceinline__ bool survey_integers(const Survey& pass, const Batch& batch, Maxima<4>& found) {
  using Wide = decltype(+T{});
  Wide least = std::numeric_limits<T>::max(), greatest = std::numeric_limits<T>::min();
  batch.read<T>(pass.input, [&](int i, Wide value) {
    least = batch.counts(i) ? min(least, value) : least;
    greatest = batch.counts(i) ? max(greatest, value) : greatest;
  });
  found.include({{~key_of_integer<T>(least), key_of_integer<T>(greatest), 0, 0}});
  return true;
}

template <class T>
__device__ __forceinline__ bool survey_reals(const Survey& pass, const Batch& batch, Maxima<4>& found) {
  // fmin and fmax skip NaN, and put -0 before 0.
  auto least = static_cast<T>(not_a_number), greatest = least;
  bool fractional = false;
  batch.read<T>(pass.input, [&](int i, T value) {
    if (!batch.counts(i)) value = static_cast<T>(not_a_number);
    least = fmin(least, value);
    greatest = fmax(greatest, value);
    fractional |= floor(value) < value;
  });
  const Maxima<4> low = pass.of_value(least), high = pass.of_value(greatest);
  if ((low.keys[Survey::infinite] | high.keys[Survey::infinite]) != 0) return false;
  found.include({{low.keys[Survey::not_least], high.keys[Survey::greatest], fractional ? 1U : 0U, 0}});
  return true;
}

/// Surveys only the least and the greatest of a batch. False for a rare type, or if one of them is infinite.
__device__ __forceinline__ bool survey_ends(const Survey& pass, const Batch& batch, Maxima<4>& found) {
  if (batch.counted == 0) return true;
  switch (pass.input.dtype) {
    case DType::uint8: return survey_integers<std::uint8_t>(pass, batch, found);
    case DType::int16: return survey_integers<std::int16_t>(pass, batch, found);
    case DType::uint16: return survey_integers<std::uint16_t>(pass, batch, found);
    case DType::int32: return survey_integers<std::int32_t>(pass, batch, found);
    case DType::uint32: return survey_integers<std::uint32_t>(pass, batch, found);
    case DType::int64: return survey_integers<std::int64_t>(pass, batch, found);
    case DType::float32: return survey_reals<float>(pass, batch, found);
    case DType::float64: return survey_reals<double>(pass, batch, found);
    default: return false;
  }
}

__global__ void __launch_bounds__(Sweep::threads, 2)
    survey_kernel(Index first_block, Sweep sweep, const __grid_constant__ Survey pass, Maxima<4>* maxima) {
  __shared__ Maxima<4> of_warps[Sweep::threads / warp_size];
  Maxima<4> found{};
  sweep.visit_block(first_block + blockIdx.x, [&](Batch& batch) {
    batch.apply_mask(pass.mask);
    const bool done = !pass.bounded && survey_ends(pass, batch, found);
    for (unsigned left = done ? 0 : batch.counted; left != 0; left &= left - 1)
      found.include(
          pass(batch.z, batch.y, batch.x + ((__ffs(static_cast<int>(left)) - 1) << sweep.lanes_log2)));
  });
  for (int mask = 1; mask < warp_size; mask *= 2) found.include(shuffle_xor(found, mask));
  if (lane_index() == 0) of_warps[warp_index()] = found;
  __syncthreads();
  if (threadIdx.x >= std::size(found.keys)) return;
  std::uint64_t key = 0;
  for (const Maxima<4>& each : of_warps) key = max(key, each.keys[threadIdx.x]);
  atomicMax(reinterpret_cast<unsigned long long*>(maxima->keys + threadIdx.x), key);
}

/// A block first marks the patterns in shared memory, a byte for each.
__global__ void __launch_bounds__(Sweep::threads, 2)
    mark_kernel(Index first_block, Sweep sweep, const __grid_constant__ MarkPatterns pass, int patterns) {
  for (int i = thread_index(); i < patterns / 16; i += Sweep::threads) shared_memory<uint4>()[i] = {};
  __syncthreads();
  sweep.visit_block(first_block + blockIdx.x, [&](Batch& batch) {
    batch.apply_mask(pass.mask);
    batch.read_patterns(pass.input, [&](int i, unsigned bits) {
      if (batch.counts(i)) shared_memory<std::uint8_t>()[bits] = 1;
    });
  });
  __syncthreads();
  for (int i = thread_index(); i < patterns / 4; i += Sweep::threads) {
    for (unsigned marks = shared_memory<unsigned>()[i]; marks != 0; marks &= marks - 1)
      raise_flag(pass.present + 4 * i + __ffs(static_cast<int>(marks)) / 8);
  }
}

}  // namespace

void tally_on_gpu(Executor& executor, const Box& box, const LabelPass& pass, std::uint64_t* counts,
                  Index slots) {
  tally_with<Labeller>(executor, box, pass, counts, slots);
}

void tally_on_gpu(Executor& executor, const Box& box, const NextDigit& pass, std::uint64_t* counts,
                  Index slots) {
  tally_with<DigitReader>(executor, box, pass, counts, slots);
}

void label_on_gpu(Executor& executor, const Box& box, const LabelPass& pass) {
  pass.fits_in_words() ? launch_labels(executor, box, pass, false) : gpu::map(executor, box, pass);
}

NarrowLabels write_narrow_labels(Executor& executor, Box box, LabelPass pass, std::uint16_t missing) {
  box.x = round_up(box.x, 4);
  pass.strides = strides_of(box);
  pass.missing = missing;
  launch_labels(executor, box, pass, true);
  return {reinterpret_cast<const std::uint16_t*>(pass.labels), pass.strides};
}

void survey_on_gpu(Executor& executor, const Box& box, const Survey& pass, Maxima<4>* maxima) {
  const DeviceProperties& device = executor.gpu().properties();
  const Sweep sweep(box, device);
  launch(executor.gpu(), survey_kernel, sweep.grid(device, 0), sweep, pass, maxima);
}

void mark_on_gpu(Executor& executor, const Box& box, const MarkPatterns& pass) {
  const DeviceProperties& device = executor.gpu().properties();
  const int patterns = 1 << 8 * size_of(pass.input.dtype);
  if (patterns > device.shared_bytes) return gpu::map(executor, box, pass);
  const Sweep sweep(box, device);
  launch(executor.gpu(), mark_kernel, sweep.grid(device, patterns), sweep, pass, patterns);
}

}  // namespace twinkern::jobs::entropy
