/// Reading inputs a batch of points for each thread, so that the loads overlap and a type or a form of bins
/// is looked at once for the batch. Each function gives what its pass gives point by point.
#pragma once

#include <bit>

#include "entropy/labels.hpp"
#include "gpu/launch.cuh"

namespace twinkern::jobs::entropy {

/// Points of one line.
struct Batch {
  static constexpr int points = 8;

  Index z, y, x;
  unsigned beyond[points];  ///< How far each lies beyond `x`. All can be read.
  unsigned counted;         ///< A bit for each.

  __device__ __forceinline__ bool counts(int i) const { return (counted >> i & 1) != 0; }

  /// Stops counting the points that have this value.
  __device__ __forceinline__ void drop(const int (&values)[points], int value) {
#pragma unroll
    for (int i = 0; i < points; ++i) counted &= values[i] == value ? ~(1U << i) : ~0U;
  }

  /// Calls `f(i, element)`.
  template <class T, class F>
  __device__ __forceinline__ void read(const Source& source, const F& f) const {
    const T* first = static_cast<const T*>(source.data) + source.strides.offset(z, y, x);
    T elements[points];
    if (source.strides.x == 1) {
#pragma unroll
      for (int i = 0; i < points; ++i) elements[i] = __ldg(first + beyond[i]);
    } else {
#pragma unroll
      for (int i = 0; i < points; ++i) elements[i] = __ldg(first + beyond[i] * source.strides.x);
    }
#pragma unroll
    for (int i = 0; i < points; ++i) f(i, elements[i]);
  }

  /// The slow way, for the points with a bit in `which`: `results[i] = f(its x)`. It is not unrolled, so
  /// `f` is inlined once.
  template <class T, class F>
  __device__ __forceinline__ void one_by_one(unsigned which, T (&results)[points], const F& f) const {
    for (; which != 0; which &= which - 1) {
      const int next = __ffs(static_cast<int>(which)) - 1;
      unsigned distance = 0;
#pragma unroll
      for (int i = 0; i < points; ++i) distance = i == next ? beyond[i] : distance;
      const T result = f(x + distance);
#pragma unroll
      for (int i = 0; i < points; ++i) results[i] = i == next ? result : results[i];
    }
  }

  /// Of a type of one or two bytes.
  template <class F>
  __device__ __forceinline__ void read_patterns(const Source& source, const F& f) const {
    source.dtype <= DType::uint8 ? read<std::uint8_t>(source, f) : read<std::uint16_t>(source, f);
  }

  __device__ __forceinline__ void read_values(const Source& source, double (&values)[points]) const {
    const auto widen = [&](int i, auto value) { values[i] = value; };
    if (source.dtype == DType::float32) return read<float>(source, widen);
    if (source.dtype == DType::float64) return read<double>(source, widen);
    if (source.dtype == DType::int32) return read<std::int32_t>(source, widen);
    if (is_integer(source.dtype) && source.dtype != DType::boolean && source.dtype <= DType::uint16) {
      const int sign = !is_signed_integer(source.dtype) ? 0 : source.dtype == DType::int8 ? 0x80 : 0x8000;
      return read_patterns(source, [&](int i, int bits) { values[i] = (bits ^ sign) - sign; });
    }
    one_by_one(counted, values, [&](Index at) { return source.value(source.strides.offset(z, y, at)); });
  }

  __device__ __forceinline__ void apply_mask(const Source& mask) {
    if (mask.data == nullptr) return;
    int admitted[points] = {};
    if (mask.dtype <= DType::uint8) {
      read<std::uint8_t>(mask, [&](int i, int byte) { admitted[i] = byte; });
    } else {
      one_by_one(counted, admitted, [&](Index at) { return mask.admits(z, y, at) ? 1 : 0; });
    }
    drop(admitted, 0);
  }
};

/// Lays a box over blocks. A group of lanes takes a stretch of a line, with their points interleaved.
struct Sweep {
  static constexpr int threads = 512;
  static constexpr Index least_points = 4096;

  /// A block takes at least `points` points, to repay its setup and its final merge. Subject to that, a
  /// thread takes at most `batches` batches.
  Sweep(const Box& whole, const gpu::DeviceProperties& device, Index points = least_points,
        Index batches = 256)
      : box(whole) {
    const Index lanes = min<Index>(power_of_two_above(ceil_div(box.x, Batch::points)), box.x < 1024 ? 8 : 32);
    lanes_log2 = std::countr_zero<std::uint64_t>(lanes);
    of_line = ceil_div(box.x, lanes * Batch::points);
    stretches = box.z * box.y * of_line;
    const Index groups = threads / lanes, share = ceil_div(stretches, 2 * device.multiprocessors);
    of_block = round_up(max(min(share, batches * groups), ceil_div(points, lanes * Batch::points)), groups);
    step = {groups / of_line / box.y, groups / of_line % box.y, groups % of_line};
  }

  gpu::Grid grid(const gpu::DeviceProperties& device, Index shared_bytes) const {
    const auto points = static_cast<double>(of_block * Batch::points << lanes_log2);
    return {.blocks = ceil_div(stretches, of_block),
            .threads = threads,
            .cost = {32 * points, gpu::arithmetic_cycles<double>(device, 16 * points)},
            .shared_bytes = static_cast<int>(shared_bytes),
            .side_by_side = 2};
  }

  template <class Visit>
  __device__ __forceinline__ void visit_block(Index block, const Visit& visit) const {
    const int lane = gpu::thread_index() & ((1 << lanes_log2) - 1);
    const Index first = block * of_block + (gpu::thread_index() >> lanes_log2);
    const auto [line, stretch] = gpu::divide(first, of_line);
    const auto [z, y] = gpu::divide(line, box.y);
    const auto advance = [&](Box& at) {
      at = {at.z + step.z, at.y + step.y, at.x + step.x};
      if (at.x >= of_line) at = {at.z, at.y + 1, at.x - of_line};
      if (at.y >= box.y) at = {at.z + 1, at.y - box.y, at.x};
    };
    int left = static_cast<int>(min((block + 1) * of_block, stretches) - first);
#pragma unroll 1
    for (Box at{z, y, stretch}; left > 0; left -= threads >> lanes_log2, advance(at)) {
      Batch batch{at.z, at.y, (at.x * Batch::points << lanes_log2) + lane};
      if (batch.x >= box.x) continue;
      const auto last =
          static_cast<unsigned>(min<Index>((box.x - 1 - batch.x) >> lanes_log2, Batch::points - 1));
#pragma unroll
      for (unsigned i = 0; i < Batch::points; ++i) batch.beyond[i] = min(i, last) << lanes_log2;
      batch.counted = (2U << last) - 1;
      visit(batch);
    }
  }

  Box box;
  Box step;  ///< From a group's stretch to its next, with x in stretches.
  int lanes_log2;
  Index of_line, of_block, stretches;
};

/// Finds the labels of a LabelPass. Equal bins have their edges in shared memory.
class Labeller {
 public:
  static TWINKERN_SHARED int listed_edges(const Coder& coder) {
    const bool lists = coder.table == nullptr && coder.form == Coder::Form::edges && coder.edges.scale == 1 &&
                       coder.codes <= 1024;
    return lists ? static_cast<int>(coder.codes) + 1 : 0;
  }
  static TWINKERN_SHARED int shared_bytes(const LabelPass& pass) {
    return 8 * (listed_edges(pass.first_coder) + listed_edges(pass.second_coder));
  }

  /// A barrier must follow.
  __device__ __forceinline__ explicit Labeller(const LabelPass& pass) : pass_(pass) {
    list_edges(pass.first_coder, first_edges());
    list_edges(pass.second_coder, second_edges());
  }

  /// Also clears the bits of the points that do not count.
  __device__ __forceinline__ void classify(Batch& batch, int (&labels)[Batch::points]) const {
    batch.apply_mask(pass_.mask);
    if (pass_.sparse.slots != 0) {
      batch.one_by_one(batch.counted, labels, [&](Index x) { return pass_.slot(batch.z, batch.y, x); });
      return batch.drop(labels, static_cast<int>(pass_.missing));
    }
    read_codes(pass_.first_coder, first_edges(), pass_.first, batch, labels);
    if (pass_.second.data == nullptr) return;
    int seconds[Batch::points] = {};
    read_codes(pass_.second_coder, second_edges(), pass_.second, batch, seconds);
#pragma unroll
    for (int i = 0; i < Batch::points; ++i)
      labels[i] = static_cast<int>(pass_.dense_label(labels[i], seconds[i]));
  }

 private:
  static __device__ __forceinline__ double* first_edges() { return gpu::shared_memory<double>(); }
  __device__ __forceinline__ double* second_edges() const {
    return first_edges() + listed_edges(pass_.first_coder);
  }

  static __device__ __forceinline__ void list_edges(const Coder& coder, double* edges) {
    const int count = listed_edges(coder);
    for (int i = gpu::thread_index(); i < count; i += Sweep::threads)
      edges[i] = i == 0 ? -infinity : i == count - 1 ? infinity : coder.edges.edge(i);
  }

  static __device__ __forceinline__ void read_codes(const Coder& coder, const double* edges,
                                                    const Source& source, Batch& batch,
                                                    int (&codes)[Batch::points]) {
    constexpr int not_counted = -1;
    unsigned unknown = 0;
    if (coder.table != nullptr) {
      batch.read_patterns(source, [&](int i, unsigned bits) { codes[i] = __ldg(coder.table + bits); });
    } else if (const bool is_whole = coder.form == Coder::Form::whole && coder.dense.slots == 0;
               is_whole || listed_edges(coder) > 0 ||
               (coder.form == Coder::Form::listed && coder.codes == 1)) {
      double values[Batch::points] = {};
      batch.read_values(source, values);
      const int last = static_cast<int>(coder.codes) - 1;
      const double first = is_whole ? coder.least : coder.edges.first;
      const double bins_per_unit = is_whole ? 1 : coder.edges.bins_per_unit;
#pragma unroll
      for (int i = 0; i < Batch::points; ++i) {
        const double value = values[i];
        const int bin = min(max(__double2int_rd((value - first) * bins_per_unit), 0), last);
        codes[i] = value >= coder.low && value <= coder.high ? bin : not_counted;
        if (!is_whole && last > 0 && (value < edges[bin] | value >= edges[bin + 1])) unknown |= 1U << i;
      }
    } else if (coder.form == Coder::Form::integer && !coder.bounded && coder.dense.slots == 0 &&
               source.dtype >= DType::int32) {
      // The lower halves are enough.
      const auto code = [&](int i, auto bits) { codes[i] = static_cast<int>(bits - coder.least_key); };
      source.dtype >= DType::int64 ? batch.read<std::uint64_t>(source, code)
                                   : batch.read<unsigned>(source, code);
    } else {
      unknown = ~0U;
    }
    batch.one_by_one(unknown & batch.counted, codes, [&](Index x) {
      const Code code = coder.code(source, source.strides.offset(batch.z, batch.y, x));
      return code.counted ? static_cast<int>(code.value) : not_counted;
    });
    batch.drop(codes, not_counted);
  }

  const LabelPass& pass_;
};

}  // namespace twinkern::jobs::entropy
