/// Removes a least-squares polynomial from each row: x - Q (Q^T x), where the columns of Q are polynomials
/// that are orthonormal on the row's times.
///
/// For even times Q has a closed form, up to the lengths of its columns. For others, and for rows with gaps,
/// it comes from Arnoldi's process with two rounds of Gram-Schmidt (Brubeck, Nakatsukasa and Trefethen,
/// "Vandermonde with Arnoldi", 2021), which stays orthogonal where times come in clusters. Every sum is a
/// product in the order of reduce/ordered_sum.hpp.
#include "rows/polynomials.hpp"

#include "base/errors.hpp"
#include "reduce/cpu/products.hpp"
#include "rows/kernels.hpp"
#include "rows/passes.hpp"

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

template <class Pass>
void map_along(Executor& executor, const Box& box, const Pass& pass, bool along) {
  along && !executor.on_gpu() ? cpu::map(executor, box, Specialised<Pass, true>{pass})
                              : map(executor, box, pass);
}

double* numbers(Executor& executor, Index count) {
  return static_cast<double*>(executor.temporary({count}, DType::float64).data);
}

/// Rows start on cache lines, and an odd number of them apart, so that they fall into different sets of a
/// cache.
Vectors allocate_vectors(Executor& executor, Index sets, Index per_set, Index length) {
  const Index pitch = round_up(length, 8) | 8;
  return {numbers(executor, sets * per_set * pitch), pitch, per_set * pitch};
}

/// The working copy of a tile.
class Deviations {
 public:
  /// `origins` has the tile's axes but that of the rows.
  Deviations(Executor& executor, const ConstArrayView& x, int axis, const ConstArrayView& origins,
             bool skip_nan)
      : length(x.shape[axis]),
        count(x.size() / length * (is_complex_type(x.dtype) ? 2 : 1)),
        rows(allocate_vectors(executor, count, 1, length)),
        strides_(dense_strides(without_axis(x.shape, axis), without_axis(x.strides, axis))),
        imaginary_(count / 2 * rows.pitch) {
    for (Index& stride : strides_) stride *= rows.pitch;
    strides_.insert(strides_.begin() + axis, 1);
    Shape origin_strides = origins.strides;
    origin_strides.insert(origin_strides.begin() + axis, 0);
    with_sample_type(x.dtype, [&]<class T>(T) {
      for_each_box(x.shape, {&x.strides, &origin_strides, &strides_},
                   [&](const Box& box, const BoxLayouts& at) {
                     const LoadDeviations<T> pass{
                         samples_of<T>(x.dtype, static_cast<const T*>(x.data) + at[0].offset, {}, length),
                         at[0].strides,
                         static_cast<const T*>(origins.data) + at[1].offset,
                         at[1].strides,
                         rows.data + at[2].offset,
                         at[2].strides,
                         imaginary_,
                         skip_nan};
                     map_along(executor, box, pass, at[0].strides.x == 1 && at[2].strides.x == 1);
                   });
    });
  }

  void store(Executor& executor, const ArrayView& out) const {
    with_floating_type(out.dtype, [&]<class T>(T) {
      if constexpr (sizeof(T) >= 4) {
        for_each_box(out.shape, {&out.strides, &strides_}, [&](const Box& box, const BoxLayouts& at) {
          const StoreResiduals<T> pass{rows.data + at[1].offset, at[1].strides, imaginary_,
                                       static_cast<T*>(out.data) + at[0].offset, at[0].strides};
          map_along(executor, box, pass, at[0].strides.x == 1 && at[1].strides.x == 1);
        });
      }
    });
  }

  Index length, count;
  Vectors rows;

 private:
  Shape strides_;
  Index imaginary_;
};

/// coefficients[r][j] = rows[r] . basis[r][j]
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

/// From sample `first` on, in a stretch of `whole`, with nowhere to be stored.
GramPolynomials gram_recurrence(int terms, Index whole, Index first) {
  const auto n = static_cast<double>(whole);
  const double spacing = power_of_two(-exponent_of(n));
  GramPolynomials pass{{}, terms, (static_cast<double>(first) - (n - 1) / 2) * spacing, spacing, {}, {1 / n}};
  double squared_norm = n;
  for (int j = 1; j < terms; ++j) {
    pass.b[j] = j * j * ((n - j) * spacing) * ((n + j) * spacing) / (4 * (4 * j * j - 1));
    squared_norm *= pass.b[j];
    pass.scales[j] = 1 / squared_norm;
  }
  return pass;
}

/// The same, stored for `length` samples.
Vectors gram_polynomials(Executor& executor, int terms, Index whole, Index first, Index length) {
  GramPolynomials pass = gram_recurrence(terms, whole, first);
  pass.basis = allocate_vectors(executor, 1, terms, length);
  pass.basis.set_pitch = 0;
  map_with_terms(executor, {1, 1, length}, pass);
  return pass.basis;
}

/// Makes `sets` bases orthonormal, from their first vectors.
void arnoldi(Executor& executor, const Vectors& basis, Index sets, Index length, int terms,
             const Times& times) {
  double* sums = numbers(executor, sets * terms);
  for (int j = 0; j < terms; ++j) {
    const Vectors newest = basis.from(j);
    for (int round = 0; round < 2 && j > 0; ++round) {
      project(executor, newest, sets, length, basis, j, sums);
      map_with_terms(executor, {1, sets, length}, SubtractCombination{newest, basis, sums, j});
    }
    project(executor, newest, sets, length, newest, 1, sums);
    map(executor, {1, sets, length}, NormaliseAndRaise{newest, sums, times, j + 1 < terms});
  }
}

/// Relative to the first, so that an epoch costs no digits.
Times load_times(Executor& executor, const ConstArrayView& times) {
  const ConstArrayView first{times.data, times.dtype, {}, {}, times.memory};
  const double* values = Deviations(executor, times, 0, first, false).rows.data;
  const auto largest =
      bit_cast<double>(find_maxima(executor, {1, 1, times.size()}, LargestMagnitude{values}).keys[0]);
  if (!is_finite(largest))
    bad_value(executor.operation(), "times holds a NaN or an infinity; give every sample a finite time");
  return {values, 0, power_of_two(-exponent_of(largest))};
}

Times even_times(Index length) {
  const auto n = static_cast<double>(length);
  return {nullptr, (1 - n) / 2, power_of_two(-exponent_of(n))};
}

/// Each row has its own basis, so tiles hold whole rows.
void remove_with_gaps(Executor& executor, const Stretch& stretch, int terms, const Times& times) {
  const Index length = stretch.length();
  const Index parts = is_complex_type(stretch.x.dtype) ? 2 : 1;
  const Tiles tiles(executor, stretch, {length, false, 8 * parts * (terms + 2)});
  tiles.for_each_group(executor, [&](Executor& own, Index /*number*/, const Region& group) {
    Pass pass{tiles.read(own, group), stretch.axis, true};
    choose_origins(own, pass);
    const Deviations tile(own, pass.x, stretch.axis, pass.origins, true);
    const Box box{1, tile.count, length};
    const Vectors basis = allocate_vectors(own, tile.count, terms, length);
    const Vectors filled = allocate_vectors(own, tile.count, 1, length);
    map(own, box, StartBasis{basis, tile.rows, filled});
    arnoldi(own, basis, tile.count, length, terms, times);
    double* coefficients = numbers(own, tile.count * terms);
    project(own, filled, tile.count, length, basis, terms, coefficients);
    map_with_terms(own, box, SubtractCombination{tile.rows, basis, coefficients, terms});
    tiles.write(own, group, [&](const ArrayView& out) { tile.store(own, out); });
  });
}

/// Takes whole rows in one kernel, and returns false where that does not apply. `basis` has no data for even
/// times.
bool remove_in_one_pass(Executor& executor, const Stretch& stretch, int terms, const Vectors& basis) {
  const DType dtype = stretch.x.dtype;
  if (!executor.on_gpu() || !executor.holds(stretch.x) || !executor.holds(stretch.out) ||
      is_complex_type(dtype) || dtype == DType::int64 || dtype == DType::uint64 ||
      stretch.length() <= strands_per_chunk)
    return false;
  GramPolynomials polynomials = gram_recurrence(terms, stretch.length(), 0);
  polynomials.basis = basis;
  if (basis.data != nullptr) std::ranges::fill(polynomials.scales, 1);
  const auto part = [&](const auto& view) { return slice(view, stretch.axis, stretch.first, stretch.last); };
  for_each_slab({part(stretch.x), stretch.axis, false, {}, {}, executor.output(part(stretch.out))},
                [&](const auto& slab) {
                  if constexpr (gpu::built)
                    remove_polynomial_on_gpu(executor, any_rows(dtype, slab), polynomials);
                });
  return true;
}

/// All rows share one basis. Rows that are longer than a tile are read twice.
void remove_without_gaps(Executor& executor, const Stretch& stretch, int terms, const Times& times) {
  const int axis = stretch.axis;
  const Index length = stretch.length();
  const Index parts = is_complex_type(stretch.x.dtype) ? 2 : 1;
  std::optional<Vectors> whole_basis;
  if (times.values != nullptr) {
    whole_basis = allocate_vectors(executor, 1, terms, length);
    whole_basis->set_pitch = 0;
    map(executor, {1, 1, length}, StartBasis{*whole_basis, {}, {}});
    arnoldi(executor, *whole_basis, 1, length, terms, times);
  }
  if (remove_in_one_pass(executor, stretch, terms, whole_basis.value_or(Vectors{}))) return;
  const Tiles tiles(executor, stretch, {chunk_length, true, 8 * (parts + terms)});
  if (!whole_basis && tiles.segments() == 1)
    whole_basis = gram_polynomials(executor, terms, length, 0, length);

  tiles.for_each_group(executor, [&](Executor& of_group, Index /*number*/, const Region& group) {
    Region start = group;
    start.shape[axis] = 1;
    ArrayView origins = tiles.copy(of_group, start);
    origins.strides = without_axis(origins.strides, axis);
    const Index count = origins.size() * parts * terms;
    double* sums = numbers(of_group, tiles.segments() * count);

    const auto scale = [&](Executor& own) {
      if (times.values == nullptr)
        map(own, {1, count / terms, terms}, ScaleCoefficients{sums, gram_recurrence(terms, length, 0)});
    };
    const auto read = [&](bool projects, bool subtracts) {
      tiles.for_each_segment(of_group, group, [&](Executor& own, Index segment, const Region& region) {
        const Deviations tile(own, tiles.read(own, region), axis, origins, false);
        const Index first = region.start[axis] - stretch.first;
        const Vectors basis = whole_basis ? whole_basis->from(0, first)
                                          : gram_polynomials(own, terms, length, first, tile.length);
        if (projects) project(own, tile.rows, tile.count, tile.length, basis, terms, sums + segment * count);
        if (!subtracts) return;
        if (projects) scale(own);
        map_with_terms(own, {1, tile.count, tile.length}, SubtractCombination{tile.rows, basis, sums, terms});
        tiles.write(own, region, [&](const ArrayView& out) { tile.store(own, out); });
      });
    };
    if (tiles.segments() == 1) return read(true, true);
    for (const int reading : {0, 1}) {
      const Executor::Stage stage(of_group, reading, 2);
      if (reading == 1) {
        map(of_group, {1, 1, count}, MergeSegments{sums, tiles.segments(), count});
        scale(of_group);
      }
      read(reading == 0, reading == 1);
    }
  });
}

}  // namespace

void check_times(Executor& executor, const ConstArrayView& times) {
  const Executor::Scope temporaries(executor);
  load_times(executor, times);
}

void remove_polynomial(Executor& executor, const Stretch& stretch, int order, const ConstArrayView* times) {
  const Executor::Scope temporaries(executor);
  const int terms = static_cast<int>(min<Index>(order + 1, stretch.length()));
  const Times at = times != nullptr ? load_times(executor, slice(*times, 0, stretch.first, stretch.last))
                                    : even_times(stretch.length());
  stretch.skip_nan ? remove_with_gaps(executor, stretch, terms, at)
                   : remove_without_gaps(executor, stretch, terms, at);
}

}  // namespace twinkern::jobs::rows
