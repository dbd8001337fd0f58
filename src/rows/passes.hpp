/// One pass over the rows of an array. All views are on the executor's device.
#pragma once

#include "reduce/row_blocks.hpp"
#include "rows/cpu/operations.hpp"
#include "rows/cpu/sums.hpp"
#include "rows/tiles.hpp"

namespace twinkern::jobs::rows {

struct Pass {
  ConstArrayView x;
  int axis = 0;
  bool skip_nan = false;
  ConstArrayView origins;  ///< A value of x's type per row; optional.
  ArrayView results;       ///< A value per row; optional where there is `out`.
  ArrayView out;           ///< A value per element, for the trends.
  /// If not null, x and out are the first and the second of its arrays, and come a segment at a time.
  SegmentedRows* blocks = nullptr;
};

/// Room for a sample of each row.
ArrayView sample_per_row(Executor& executor, const Pass& pass);
/// Takes each row relative to one of its own samples: the first that is not left out.
void choose_origins(Executor& executor, Pass& pass);

void compute_statistic(Executor& executor, const Pass& pass, Statistic statistic,
                       const VarianceOptions& options = {});
void compute_extreme(Executor& executor, const Pass& pass, bool greatest);
/// Returns false if a sum does not fit in 64 bits.
bool compute_integer_sum(Executor& executor, const Pass& pass);
/// For rows whose sums cannot overflow, of integers of up to 32 bits.
void compute_integer_mean(Executor& executor, const Pass& pass);
bool sum_may_overflow(const Pass& pass);
void remove_trend(Executor& executor, const Pass& pass, bool sloped);
/// The stretch is the whole of each row.
void remove_moving_mean(Executor& executor, const Stretch& stretch, Index window);

/// Calls `f` with a value of the type that samples of `dtype` are read as.
template <class F>
void with_sample_type(DType dtype, const F& f) {
  is_integer(dtype) ? with_unsigned_type(size_of(dtype), f) : with_floating_type(dtype, f);
}

/// The same where narrow types are converted as they are loaded.
template <class F>
void with_widened_type(DType dtype, const F& f) {
  if (is_complex_type(dtype)) return needs_double(dtype) ? f(Complex<double>{}) : f(Complex<float>{});
  dtype == DType::int64 || dtype == DType::uint64 ? f(std::uint64_t{}) : with_precision(dtype, f);
}

template <class T>
Samples<T> samples_of(DType dtype, const T* data, const RowStrides& strides, Index length) {
  return {data, strides, length, is_signed_integer(dtype),
          static_cast<std::uint8_t>(dtype == DType::boolean ? 1 : 255)};
}

/// The part of a pass that one call of `reduce` covers.
template <class T>
struct Slab {
  RowSet rows;
  CentredSamples<T> samples;
  Operand<void> results, out;
  Index first;  ///< Where its segment starts in the rows, whose whole length the samples have.
  Carry* carry;
};

/// Each device has its own operation.
template <class T, class OnGpu, class OnCpu>
void reduce(Executor& executor, const Slab<T>& slab, const OnGpu& on_gpu, const OnCpu& on_cpu) {
  executor.on_gpu() ? reduce<Where::gpu>(executor, slab.rows, on_gpu, slab.carry)
                    : reduce<Where::cpu>(executor, slab.rows, on_cpu, slab.carry);
}

template <class T, class Op>
void reduce(Executor& executor, const Slab<T>& slab, const Op& op) {
  reduce(executor, slab.rows, op, slab.carry);
}

/// Takes care of float64 sums that overflow. `general` gives the bits of `op` with more work, and so may
/// `on_gpu`.
template <class T, class Op, class OnGpu, class General>
void reduce_safely(Executor& executor, const Slab<T>& slab, const Op& op, const OnGpu& on_gpu,
                   const General& general) {
  if constexpr (MayOverflow<Op>) {
    // The CPU can go back to the rare row that needs the second sums. The GPU has arithmetic to spare while
    // it waits for memory, and the earlier segments of a row in pieces are gone.
    const OverflowSafe<General> safe{{general}};
    if (executor.on_gpu() || slab.carry != nullptr)
      return reduce(executor, slab, OverflowSafe<OnGpu>{{on_gpu}}, safe);
    if (slab.rows.count() > 0) cpu::reduce(executor, slab.rows, op, safe);
  } else {
    reduce(executor, slab, op);
  }
}

/// The same without a faster operation.
template <class T, class Op>
void reduce_safely(Executor& executor, const Slab<T>& slab, const Op& op) {
  if constexpr (MayOverflow<Op>) {
    reduce(executor, slab, OverflowSafe<Op>{{op}});
  } else {
    reduce(executor, slab, op);
  }
}

/// The axes of a pass other than the reduced one. Strides are those of x, origins, results and out.
struct RowAxes {
  /// `length` is that of the whole rows, so that all their segments get the same axes.
  RowAxes(const Pass& pass, Index length, bool layered = false);

  RowSet rows;
  Axis along, inner, outer, layer;
  Axes rest;
};

/// Calls `f(Slab<T>)` for each position in the rest of the axes.
template <class T, class F>
void for_each_slab(const Pass& pass, const RowAxes& axes, Index length, Index first, Carry* carry, F&& f) {
  for_each_position(axes.rest, [&](const Axis::Strides& offsets) {
    const auto operand = [&]<class Void>(const BasicView<Void>& view, int array) {
      return Operand<Void>{view.data == nullptr ? nullptr : advance(view.data, view.dtype, offsets[array]),
                           {axes.along.strides[array], axes.inner.strides[array], axes.outer.strides[array],
                            axes.layer.strides[array]}};
    };
    const auto x = operand(pass.x, 0);
    const Samples<T> samples = samples_of(pass.x.dtype, static_cast<const T*>(x.data), x.strides, length);
    f(Slab<T>{axes.rows,
              {samples, operand(pass.origins, 1), {pass.x.dtype, sizeof(T)}},
              operand(pass.results, 2),
              operand(pass.out, 3),
              first,
              carry});
  });
}

/// Calls `f(Slab<T>)` until the pass is covered, which takes one call unless more than two axes of rows
/// remain after merging.
template <class F>
void for_each_slab(const Pass& pass, Index length, Index first, Carry* carry, F&& f) {
  const RowAxes axes(pass, length);
  with_sample_type(pass.x.dtype, [&]<class T>(T) { for_each_slab<T>(pass, axes, length, first, carry, f); });
}

/// Calls `f(segment, first, carry)` for each segment of each reading.
void for_each_segment(const Pass& pass, const std::function<void(const Pass&, Index, Carry*)>& f);

template <class F>
void for_each_slab(const Pass& pass, F&& f) {
  for_each_segment(pass, [&](const Pass& segment, Index first, Carry* carry) {
    for_each_slab(segment, pass.x.shape[pass.axis], first, carry, f);
  });
}

/// The same for kernels that take layers of rows, and samples as T.
template <class T, class F>
void for_each_layered_slab(const Pass& pass, const F& f) {
  for_each_segment(pass, [&](const Pass& segment, Index first, Carry* carry) {
    const Index length = pass.x.shape[pass.axis];
    const RowAxes axes(segment, length, segment.x.memory == Memory::gpu && carry == nullptr);
    for_each_slab<T>(segment, axes, length, first, carry, f);
  });
}

template <class T>
Total<T> total_of(const Slab<T>& slab, Statistic statistic) {
  return {slab.samples, slab.results, statistic, Divisor::of(static_cast<double>(slab.samples.length))};
}

}  // namespace twinkern::jobs::rows
