#include "rows/polynomial_basis.hpp"

#include "base/errors.hpp"
#include "reduce/cpu/products.hpp"
#include "reduce/reduce.hpp"
#include "rows/deviations.hpp"
#include "rows/kernels.hpp"
#include "rows/tiles.hpp"

namespace twinkern::jobs::rows {
namespace {

/// A pass with its template argument set, which the CPU needs to vectorise it.
template <class Pass, auto Value>
struct Specialised {
  static constexpr bool independent = true;

  Pass pass;

  TWINKERN_SHARED void operator()(Index z, Index y, Index x) const {
    pass.template operator()<Value>(z, y, x);
  }
};

template <int Terms = 1, class Pass>
void map_with_terms(Executor& executor, const Box& box, const Pass& pass) {
  if constexpr (Terms <= highest_order + 1) {
    if (executor.on_gpu() || pass.terms > Terms) return map_with_terms<Terms + 1>(executor, box, pass);
    cpu::map(executor, box, Specialised<Pass, Terms>{pass});
  } else {
    map(executor, box, pass);
  }
}

Vectors allocate_shared(Executor& executor, int terms, Index length) {
  Vectors basis = allocate_vectors(executor, 1, terms, length);
  basis.set_pitch = 0;
  return basis;
}

Vectors evaluate(Executor& executor, ChebyshevMixture mixture, Index first, Index length) {
  mixture.basis = allocate_shared(executor, mixture.terms, length);
  mixture.times += first;
  map_with_terms(executor, {1, 1, length}, mixture);
  return mixture.basis;
}

/// The sums over the times of Chebyshev's polynomials, up to twice the degree of `plain`.
std::vector<double> moments_of(Executor& executor, const Extent& extent, const ChebyshevMixture& plain) {
  const int terms = plain.terms;
  const Index count = Index{2} * terms;
  const Executor::Scope temporaries(executor);
  const Executor::Stage preparation(executor);
  const ArrayView times{const_cast<double*>(plain.times),
                        DType::float64,
                        {extent.length},
                        {1},
                        executor.memory(),
                        executor.place().gpu};
  const Stretch stretch{times, times, 0, 0, extent.length, false};
  const Tiles tiles(executor, stretch, {chunk_length, true, Index{8} * terms});
  double* sums = numbers(executor, tiles.segments() * count);
  extent.join(sums, count, false, [&] {
    tiles.for_each_segment(
        executor, {{0}, {extent.length}}, [&](Executor& own, Index segment, const Region& region) {
          const Vectors basis = evaluate(own, plain, region.start[0], region.shape[0]);
          const Vectors first_and_last{basis.data, 0, (terms - 1) * basis.pitch};
          project(own, first_and_last, 2, region.shape[0], basis, terms, sums + segment * count);
        });
    map(executor, {1, 1, count}, MergeSegments{sums, tiles.segments(), count});
  });
  const std::vector<double> products = executor.download(sums, count);
  std::vector<double> moments(products.begin(), products.begin() + terms);
  // 2 T[m] T[j] = T[m + j] + T[m - j]
  for (int j = 1; j < terms; ++j) moments.push_back(2 * products[terms + j] - products[terms - 1 - j]);
  return moments;
}

/// The orthonormal polynomials, unless cancellation would cost them more than about two digits.
std::optional<ChebyshevMixture> orthonormal_mixture(Executor& executor, const Extent& extent, int terms,
                                                    const Times& times) {
  const double half_range = times.greatest / 2 - times.least / 2;
  if (!is_finite(1 / half_range)) return {};
  ChebyshevMixture mixture{{}, terms, times.values, times.least + half_range, 1 / half_range, {}};
  auto& shares = mixture.shares;
  for (int j = 0; j < terms; ++j) shares[j][j] = 1;
  const std::vector<double> moments = moments_of(executor, extent, mixture);
  const auto gram = [&](int j, int k) { return (moments[j + k] + moments[j - k]) / 2; };
  double squared_shares = 0;
  for (int j = 0; j < terms; ++j) {
    double squared_norm = gram(j, j);
    for (int i = 0; i < j; ++i) {
      double overlap = 0;
      for (int k = 0; k <= i; ++k) overlap += shares[i][k] * gram(j, k);
      for (int k = 0; k <= i; ++k) shares[j][k] -= overlap * shares[i][k];
      squared_norm -= overlap * overlap;
    }
    if (squared_norm <= 0) return {};
    for (int k = 0; k <= j; ++k) {
      shares[j][k] /= square_root(squared_norm);
      squared_shares += shares[j][k] * shares[j][k];
    }
  }
  if (squared_shares * moments[0] <= 256) return mixture;
  return {};
}

}  // namespace

Times load_times(Executor& executor, const ConstArrayView& times, const void* first_time,
                 const Extent& extent) {
  const double* values =
      Deviations(executor, times, 0, {first_time, times.dtype, {}, {}, times.memory}, false).rows.data;
  std::array<double, 2> reach{};
  extent.join(reach.data(), 2, true, [&] {
    reach = bit_cast<decltype(reach)>(find_maxima(executor, {1, 1, times.size()}, Reach{values}));
  });
  if (!is_finite(reach[1]) || !is_finite(reach[0]))
    bad_value(executor.operation(), "times holds a NaN or an infinity; give every sample a finite time");
  return {values, 0, power_of_two(-exponent_of(max(reach[0], reach[1]))), -reach[0], reach[1]};
}

Times even_times(const Extent& extent) {
  const auto n = static_cast<double>(extent.whole);
  return {nullptr, static_cast<double>(extent.first) + (1 - n) / 2, GramPolynomials::spacing_of(n)};
}

void project(Executor& executor, const Vectors& rows, Index count, Index length, const Vectors& basis,
             int terms, double* coefficients) {
  // Either may be the matrix, with the same bits. It is faster for that to have the more rows.
  const bool by_terms = basis.set_pitch == 0 && count > terms;
  products::Product<double> product{basis.data,
                                    {1, basis.pitch, basis.set_pitch},
                                    rows.data,
                                    rows.set_pitch,
                                    nullptr,
                                    {},
                                    coefficients,
                                    {0, 1, terms},
                                    1,
                                    0,
                                    false};
  if (by_terms) {
    product.data = rows.data;
    product.strides = {1, rows.set_pitch, 0};
    product.x = basis.data;
    product.x_outer = basis.pitch;
    product.result_strides = {0, terms, 1};
  }
  reduce(executor, by_terms ? RowSet{length, count, terms} : RowSet{length, terms, count}, product);
}

void subtract_combinations(Executor& executor, Index count, Index length, const SubtractCombination& pass) {
  map_with_terms(executor, {1, count, length}, pass);
}

void arnoldi(Executor& executor, const Vectors& basis, Index sets, const Extent& extent, int terms,
             const Times& times) {
  double* sums = numbers(executor, sets * terms);
  for (int j = 0; j < terms; ++j) {
    const Vectors newest = basis.from(j);
    const auto project_onto = [&](const Vectors& others, int count) {
      extent.join(sums, sets * count, false,
                  [&] { project(executor, newest, sets, extent.length, others, count, sums); });
    };
    for (int round = 0; round < 2 && j > 0; ++round) {
      project_onto(basis, j);
      subtract_combinations(executor, sets, extent.length, {newest, basis, sums, j});
    }
    project_onto(newest, 1);
    map(executor, {1, sets, extent.length}, NormaliseAndRaise{newest, sums, times, j + 1 < terms});
  }
}

SharedBasis::SharedBasis(Executor& executor, const Extent& extent, int terms, const Times& times)
    : length_(extent.length), gram_{{}, terms, times.first * times.scale, times.scale, {}, {}} {
  if (times.values == nullptr) {
    const auto n = static_cast<double>(extent.whole);
    double squared_norm = n;
    for (int j = 0; j < terms; ++j) {
      if (j > 0) squared_norm *= gram_.b[j] = GramPolynomials::b_of(j, n);
      gram_.scales[j] = 1 / squared_norm;
    }
    return;
  }
  std::ranges::fill(gram_.scales, 1);
  // A listed stretch is fitted by Arnoldi's process, and must have the same bits here.
  if (extent.whole > longest_listed_stretch && terms > 1)
    mixture_ = orthonormal_mixture(executor, extent, terms, times);
  if (mixture_) return;
  kept_ = allocate_shared(executor, terms, length_);
  map(executor, {1, 1, length_}, StartBasis{kept_, {}, {}});
  arnoldi(executor, kept_, 1, extent, terms, times);
}

Vectors SharedBasis::part(Executor& executor, Index first, Index length) const {
  if (kept_.data != nullptr) return kept_.from(0, first);
  if (mixture_) return evaluate(executor, *mixture_, first, length);
  GramPolynomials pass = gram_;
  pass.basis = allocate_shared(executor, pass.terms, length);
  pass.first_time += static_cast<double>(first) * pass.spacing;
  map_with_terms(executor, {1, 1, length}, pass);
  return pass.basis;
}

GramPolynomials SharedBasis::polynomials() const {
  GramPolynomials polynomials = gram_;
  polynomials.basis = kept_;
  return polynomials;
}

}  // namespace twinkern::jobs::rows
