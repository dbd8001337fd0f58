/// The direct solver's passes over columns. Each step of an elimination waits for the division before it, so
/// several SIMD registers of columns go down side by side.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "poisson/cpu/columns.cpp"
#include "cpu/simd.hpp"
#include "poisson/direct/green.hpp"
#include "poisson/direct/tridiagonal.hpp"

HWY_BEFORE_NAMESPACE();
namespace twinkern::jobs::poisson::HWY_NAMESPACE {
#if TWINKERN_HAS_SIMD

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<double>;
constexpr int lanes = static_cast<int>(hn::MaxLanes(Tag{}));

/// Several registers that read as one number.
template <int Count>
struct Registers {
  Registers() = default;
  explicit Registers(double value) {
    TWINKERN_UNROLL
    for (int i = 0; i < Count; ++i) raw[i] = hn::Set(Tag{}, value);
  }

  template <class F>
  static Registers of(const F& f) {
    Registers result;
    TWINKERN_UNROLL
    for (int i = 0; i < Count; ++i) result.raw[i] = f(i);
    return result;
  }

  Registers operator+(const Registers& b) const {
    return of([&](int i) TWINKERN_INLINED { return hn::Add(raw[i], b.raw[i]); });
  }
  Registers operator*(const Registers& b) const {
    return of([&](int i) TWINKERN_INLINED { return hn::Mul(raw[i], b.raw[i]); });
  }
  Registers operator/(const Registers& b) const {
    return of([&](int i) TWINKERN_INLINED { return hn::Div(raw[i], b.raw[i]); });
  }

  hn::Vec<Tag> raw[Count];
};

template <int Count>
Registers<Count> fma(const Registers<Count>& a, const Registers<Count>& b, const Registers<Count>& c) {
  return Registers<Count>::of([&](int i)
                                  TWINKERN_INLINED { return hn::MulAdd(a.raw[i], b.raw[i], c.raw[i]); });
}

template <int Count>
struct ManyColumns {
  using Value = Registers<Count>;

  Value load(const double* from) const {
    return Value::of([&](int i) TWINKERN_INLINED { return hn::LoadU(Tag{}, from + i * lanes); });
  }
  void store(double* to, const Value& value) const {
    TWINKERN_UNROLL
    for (int i = 0; i < Count; ++i) hn::StoreU(value.raw[i], Tag{}, to + i * lanes);
  }
};

/// At most one register.
struct FewColumns {
  using Value = Registers<1>;

  Value load(const double* from) const {
    return Value::of([&](int) TWINKERN_INLINED { return hn::MaskedLoad(mask, Tag{}, from); });
  }
  void store(double* to, const Value& value) const { hn::BlendedStore(value.raw[0], mask, Tag{}, to); }

  hn::Mask<Tag> mask;
};

template <class Pass>
HWY_FLATTEN void run_columns(const Pass& shared_pass, Index z, Index y, Index x, Index end) {
  // Half of the processor's registers hold the state of the elimination.
  constexpr int together = lanes / 2;
  const Pass pass = shared_pass;  // A copy, which no store can alias.
  for (; x + together * lanes <= end; x += together * lanes) pass(ManyColumns<together>{}, z, y, x);
  for (; x < end; x += lanes) pass(FewColumns{hn::FirstN(Tag{}, end - x)}, z, y, x);
}

#else

template <class Pass>
void run_columns(const Pass& pass, Index z, Index y, Index x, Index end) {
  for (; x < end; ++x) pass(OneColumn{}, z, y, x);
}

#endif
}  // namespace twinkern::jobs::poisson::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinkern::jobs::poisson {

template <class Pass>
void map_columns_on_cpu(Executor& executor, const Box& box, const Pass& pass) {
  const auto run = TWINKERN_FOR_INSTRUCTION_SET(executor.instruction_set(), run_columns<Pass>);
  constexpr Index columns_per_piece = 4096;
  const Index stretches = ceil_div(box.x, columns_per_piece);
  const Index length = round_up(ceil_div(box.x, stretches), 32);
  parallel_for(executor, box.z * box.y * stretches, columns_per_piece / length, [&](Index begin, Index end) {
    cpu::for_each_line({box.z, box.y, stretches}, begin, end, [&](Index z, Index y, Index first, Index last) {
      run(pass, z, y, first * length, min(last * length, box.x));
    });
  });
}

template void map_columns_on_cpu(Executor&, const Box&, const Condense<GridRing>&);
template void map_columns_on_cpu(Executor&, const Box&, const Condense<ReducedRing>&);
template void map_columns_on_cpu(Executor&, const Box&, const Substitute<GridRing>&);
template void map_columns_on_cpu(Executor&, const Box&, const Substitute<ReducedRing>&);
template void map_columns_on_cpu(Executor&, const Box&, const SumProducts&);

}  // namespace twinkern::jobs::poisson
#endif
