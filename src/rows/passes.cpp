#include "rows/passes.hpp"

#include "rows/overflow_trap.hpp"

namespace twinkern::jobs::rows {

RowAxes::RowAxes(const Pass& pass, Index length) : rows{pass.x.shape[pass.axis]} {
  const Shape shape = without_axis(pass.x.shape, pass.axis);
  const Shape absent(shape.size(), 0);
  const bool rewrites = !pass.out.shape.empty();
  const Shape x = without_axis(pass.x.strides, pass.axis);
  const Shape out = rewrites ? without_axis(pass.out.strides, pass.axis) : absent;
  rest = merged_axes(shape, {&x, pass.origins.data == nullptr ? &absent : &pass.origins.strides,
                             pass.results.data == nullptr ? &absent : &pass.results.strides, &out});
  along.strides = {pass.x.strides[pass.axis], 0, 0, rewrites ? pass.out.strides[pass.axis] : 0};
  rows.across = !rest.empty() && runs_across(rest.front(), along.strides[0], rows.length);
  bool takes_fastest = rows.across;
  if (pass.x.memory != Memory::gpu && !rest.empty()) {
    // The CPU gathers what is not contiguous, and needs long loops most.
    constexpr Index least_group = 512;
    const Axis& fastest = rest.front();
    const bool runs_narrow =
        std::abs(fastest.strides[0]) < std::abs(along.strides[0]) && fastest.extent * length >= least_group;
    takes_fastest = fastest.extent >= cpu::least_lanes || runs_narrow;
  } else if (!rest.empty()) {
    takes_fastest = takes_fastest || std::abs(rest.front().strides[0]) < std::abs(along.strides[0]);
  }
  inner = takes_fastest ? take_axis(rest) : take_longest_axis(rest);
  outer = take_longest_axis(rest);
  rows.inner = inner.extent;
  rows.outer = outer.extent;
}

void for_each_segment(const Pass& pass, const std::function<void(const Pass&, Index, Carry*)>& f) {
  if (pass.blocks == nullptr) return f(pass, 0, nullptr);
  const bool rewrites = !pass.out.shape.empty();
  pass.blocks->pass(rewrites, [&](const SegmentedRows::Views& views, Index first, Carry* carry) {
    Pass segment = pass;
    segment.x = views[0];
    if (rewrites) segment.out = views[1];
    f(segment, first, carry);
  });
}

void compute_extreme(Executor& executor, const Pass& pass, bool greatest) {
  for_each_slab(pass, [&]<class T>(const Slab<T>& slab) {
    const Extreme<T> extreme{slab.samples, slab.results, greatest, pass.skip_nan};
    if constexpr (is_complex<T>) {
      reduce(executor, slab, extreme);
    } else {
      reduce(executor, slab, extreme, KeyedExtreme<T>(extreme));
    }
  });
}

bool compute_integer_sum(Executor& executor, const Pass& pass) {
  const int bits = 8 * size_of(pass.x.dtype);
  const bool may_overflow = bits == 64 || pass.x.shape[pass.axis] > Index{1} << (63 - bits);
  Scratch<int> overflowed;
  if (may_overflow) {
    overflowed = executor.scratch<int>(1);
    executor.fill_bytes(overflowed.get(), 1, 0);
  }
  for_each_slab(pass, [&]<class T>(const Slab<T>& slab) {
    if constexpr (std::is_integral_v<T>) {
      const IntegerTotal<T> total{slab.samples, slab.results, overflowed.get()};
      if constexpr (sizeof(T) < 8) {
        if (total.length <= NarrowTotal<T>::longest_row)
          return reduce(executor, slab, total, NarrowTotal<T>{total});
      }
      reduce(executor, slab, total);
    }
  });
  if (!may_overflow) return true;
  if (!executor.capturing()) return executor.download(overflowed.get()) == 0;
  map(executor, {}, TrapOverflow{overflowed.get()});
  return true;
}

}  // namespace twinkern::jobs::rows
