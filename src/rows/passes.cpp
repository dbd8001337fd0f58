#include "rows/passes.hpp"

#include "rows/overflow_trap.hpp"

namespace twinkern::jobs::rows {

RowAxes::RowAxes(const Pass& pass, Index length, bool layered) : rows{pass.x.shape[pass.axis]} {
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
    const Axis& fastest = rest.front();
    const Index least_group = fastest.extent * size_of(pass.x.dtype) >= 16 ? 96 : 512;
    const bool runs_narrow =
        std::abs(fastest.strides[0]) < std::abs(along.strides[0]) && fastest.extent * length >= least_group;
    takes_fastest = fastest.extent >= cpu::least_lanes || runs_narrow;
  } else if (!rest.empty()) {
    takes_fastest = takes_fastest || std::abs(rest.front().strides[0]) < std::abs(along.strides[0]);
  }
  inner = takes_fastest ? take_axis(rest) : take_longest_axis(rest);
  outer = take_longest_axis(rest);
  if (layered && !rest.empty() && rest.front().extent <= most_layers) layer = take_axis(rest);
  rows.layers = static_cast<int>(layer.extent);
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
  const DType dtype = pass.x.dtype;
  const auto of_complex = [&]<class T>(T) {
    for_each_layered_slab<T>(pass, [&](const Slab<T>& slab) {
      reduce(executor, slab, ComplexExtreme<T>{slab.samples, slab.results, greatest, pass.skip_nan});
    });
  };
  if (dtype == DType::complex64) return of_complex(Complex<float>{});
  if (dtype == DType::complex128) return of_complex(Complex<double>{});
  const auto of_real = [&]<class T, bool Floats>(T, std::bool_constant<Floats>) {
    // The GPU has time to treat wide integers as it does floats.
    using OnGpu = GpuExtreme<T, Floats || (sizeof(T) > 2)>;
    for_each_layered_slab<T>(pass, [&](const Slab<T>& slab) {
      reduce(executor, slab, OnGpu(slab.samples, slab.results, dtype, greatest, pass.skip_nan),
             Extreme<T, Floats>(slab.samples, slab.results, dtype, greatest, pass.skip_nan));
    });
  };
  with_unsigned_type(size_of(dtype), [&]<class T>(T) {
    if constexpr (sizeof(T) > 1) {
      if (!is_integer(dtype)) return of_real(T{}, std::true_type());
    }
    of_real(T{}, std::false_type());
  });
}

namespace {

void total_integers(Executor& executor, const Pass& pass, int* overflowed, bool averages) {
  with_unsigned_type(size_of(pass.x.dtype), [&]<class T>(T) {
    for_each_layered_slab<T>(pass, [&](const Slab<T>& slab) {
      const Index length = slab.samples.length;
      const Divisor count = Divisor::of(static_cast<double>(length));
      const IntegerTotal<T> total{slab.samples, slab.results, overflowed, averages, count};
      if constexpr (sizeof(T) < 8) {
        // Narrower sums put more in the CPU's registers.
        using Narrow = std::conditional_t<(sizeof(T) < 4), std::uint32_t, std::uint64_t>;
        if (length <= Index{1} << (8 * (sizeof(Narrow) - sizeof(T)) - 1)) {
          const IntegerTotal<T, std::uint64_t> on_gpu{slab.samples, slab.results, overflowed, averages,
                                                      count};
          return reduce(executor, slab, on_gpu,
                        IntegerTotal<T, Narrow>{slab.samples, slab.results, overflowed, averages, count});
        }
      }
      reduce(executor, slab, total);
    });
  });
}

}  // namespace

bool sum_may_overflow(const Pass& pass) {
  const int bits = 8 * size_of(pass.x.dtype);
  return bits == 64 || pass.x.shape[pass.axis] > Index{1} << (63 - bits);
}

void compute_integer_mean(Executor& executor, const Pass& pass) {
  total_integers(executor, pass, nullptr, true);
}

bool compute_integer_sum(Executor& executor, const Pass& pass) {
  const bool may_overflow = sum_may_overflow(pass);
  Scratch<int> overflowed;
  if (may_overflow) {
    overflowed = executor.scratch<int>(1);
    executor.fill_bytes(overflowed.get(), 1, 0);
  }
  total_integers(executor, pass, overflowed.get(), false);
  if (!may_overflow) return true;
  if (!executor.capturing()) return executor.download(overflowed.get()) == 0;
  map(executor, {}, TrapOverflow{overflowed.get()});
  return true;
}

}  // namespace twinkern::jobs::rows
