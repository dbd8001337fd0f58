/// One pass over the rows of an array. All views are on the executor's device.
#pragma once

#include "reduce/row_blocks.hpp"
#include "rows/cpu/operations.hpp"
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

/// Passed on to the members of `Variance` that have these names.
struct VarianceOptions {
  double ddof = 0;
  int* cancelled = nullptr;
  bool only_cancelled = false;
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
void remove_trend(Executor& executor, const Pass& pass, bool sloped);
/// The stretch is the whole of each row.
void remove_moving_mean(Executor& executor, const Stretch& stretch, Index window);

/// Calls `f` with a value of the type that samples of `dtype` are read as.
template <class F>
void with_sample_type(DType dtype, const F& f) {
  is_integer(dtype) ? with_unsigned_type(size_of(dtype), f) : with_floating_type(dtype, f);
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

/// `on_cpu` gives the bits of `op` on the CPU, with less work.
template <class T, class Op, class OnCpu>
void reduce(Executor& executor, const Slab<T>& slab, const Op& op, const OnCpu& on_cpu) {
  if constexpr (MayOverflow<Op>) {
    // The CPU can go back to the rare row that needs the second sums. The GPU has arithmetic to spare while
    // it waits for memory, and the earlier segments of a row in pieces are gone.
    const OverflowSafe<Op> safe{{op}};
    if (executor.on_gpu() || slab.carry != nullptr) return reduce(executor, slab.rows, safe, slab.carry);
    if (slab.rows.count() > 0) cpu::reduce(executor, slab.rows, on_cpu, safe);
  } else if (executor.on_gpu()) {
    reduce<Where::gpu>(executor, slab.rows, op, slab.carry);
  } else {
    reduce<Where::cpu>(executor, slab.rows, on_cpu, slab.carry);
  }
}

template <class T, class Op>
void reduce(Executor& executor, const Slab<T>& slab, const Op& op) {
  reduce(executor, slab, op, op);
}

/// The axes of a pass other than the reduced one. Strides are those of x, origins, results and out.
struct RowAxes {
  /// `length` is that of the whole rows, so that all their segments get the same axes.
  RowAxes(const Pass& pass, Index length);

  RowSet rows;
  Axis along, inner, outer;
  Axes rest;
};

/// Calls `f(Slab<T>)` until the pass is covered, which takes one call unless more than two axes of rows
/// remain after merging.
template <class F>
void for_each_slab(const Pass& pass, Index length, Index first, Carry* carry, F&& f) {
  const RowAxes axes(pass, length);
  const auto visit = [&]<class T>(T) {
    for_each_position(axes.rest, [&](const Axis::Strides& offsets) {
      const auto operand = [&]<class Void>(const BasicView<Void>& view, int array) {
        return Operand<Void>{
            view.data == nullptr ? nullptr : advance(view.data, view.dtype, offsets[array]),
            {axes.along.strides[array], axes.inner.strides[array], axes.outer.strides[array]}};
      };
      const auto x = operand(pass.x, 0);
      const Samples<T> samples = samples_of(pass.x.dtype, static_cast<const T*>(x.data), x.strides, length);
      f(Slab<T>{axes.rows,
                {samples, operand(pass.origins, 1)},
                operand(pass.results, 2),
                operand(pass.out, 3),
                first,
                carry});
    });
  };
  with_sample_type(pass.x.dtype, visit);
}

/// Calls `f(segment, first, carry)` for each segment of each reading.
void for_each_segment(const Pass& pass, const std::function<void(const Pass&, Index, Carry*)>& f);

template <class F>
void for_each_slab(const Pass& pass, F&& f) {
  for_each_segment(pass, [&](const Pass& segment, Index first, Carry* carry) {
    for_each_slab(segment, pass.x.shape[pass.axis], first, carry, f);
  });
}

template <class T>
Total<T> total_of(const Slab<T>& slab, Statistic statistic) {
  return {slab.samples, slab.results, statistic, Divisor::of(static_cast<double>(slab.samples.length))};
}

}  // namespace twinkern::jobs::rows
