/// Removes a least-squares polynomial from each row: x - Q (Q^T x), where the columns of Q are the
/// polynomials of rows/polynomial_basis.hpp.
#include "rows/polynomials.hpp"

#include "rows/deviations.hpp"
#include "rows/kernels.hpp"
#include "rows/parts.hpp"
#include "rows/passes.hpp"

namespace twinkern::jobs::rows {
namespace {

int terms_for(int order, Index length) { return static_cast<int>(min<Index>(order + 1, length)); }

/// Calls `f(AnyRows)` for the real rows of a stretch that is on the GPU.
template <class F>
void for_each_set(Executor& executor, const Stretch& stretch, const F& f) {
  const auto part = [&](const auto& view) {
    return in_parts(slice(view, stretch.axis, stretch.first, stretch.last));
  };
  const ConstArrayView x = part(stretch.x);
  for_each_slab({x, stretch.axis, false, {}, {}, executor.output(part(stretch.out))}, [&](const auto& slab) {
    if constexpr (gpu::built) f(any_rows(x.dtype, slab));
  });
}

void remove_listed(Executor& executor, Stretch stretch, const Listed& listed, int order,
                   const ConstArrayView* times) {
  if (stretch.skip_nan && is_complex_type(stretch.x.dtype)) {
    const ConstArrayView x = slice(stretch.x, stretch.axis, stretch.first, stretch.last);
    const ArrayView copy = executor.temporary(x.shape, x.dtype, x.strides);
    executor.copy(x, copy);
    map(executor, {1, 1, copy.size()}, SpreadGaps{copy.data, needs_double(copy.dtype)});
    stretch = {copy,
               slice(stretch.out, stretch.axis, stretch.first, stretch.last),
               stretch.axis,
               0,
               stretch.length(),
               true};
  }
  for_each_set(executor, stretch, [&](const auto& rows) {
    remove_listed_polynomials_on_gpu(executor, rows, listed, order,
                                     times != nullptr ? *times : ConstArrayView(), stretch.skip_nan);
  });
}

/// Each row has its own basis.
void fit_with_gaps(Executor& executor, const Deviations& tile, const Extent& extent, int terms,
                   const Times& times) {
  const Vectors basis = allocate_vectors(executor, tile.count, terms, tile.length);
  const Vectors filled = allocate_vectors(executor, tile.count, 1, tile.length);
  map(executor, {1, tile.count, tile.length}, StartBasis{basis, tile.rows, filled});
  arnoldi(executor, basis, tile.count, extent, terms, times);
  double* coefficients = numbers(executor, tile.count * terms);
  extent.join(coefficients, tile.count * terms, false,
              [&] { project(executor, filled, tile.count, tile.length, basis, terms, coefficients); });
  subtract_combinations(executor, tile.count, tile.length, {tile.rows, basis, coefficients, terms});
}

void fit_without_gaps(Executor& executor, const Deviations& tile, const Extent& extent,
                      const SharedBasis& shared) {
  const GramPolynomials polynomials = shared.polynomials();
  const int terms = polynomials.terms;
  const Vectors basis = shared.part(executor, 0, tile.length);
  double* coefficients = numbers(executor, tile.count * terms);
  extent.join(coefficients, tile.count * terms, false,
              [&] { project(executor, tile.rows, tile.count, tile.length, basis, terms, coefficients); });
  map(executor, {1, tile.count, terms}, ScaleCoefficients{coefficients, polynomials});
  subtract_combinations(executor, tile.count, tile.length, {tile.rows, basis, coefficients, terms});
}

/// Tiles hold whole rows. `at` are the `times` of the stretch, if it has any.
void remove_with_gaps(Executor& executor, const Stretch& stretch, int terms, const ConstArrayView* times,
                      const Times& at) {
  const Index length = stretch.length();
  const Index parts = is_complex_type(stretch.x.dtype) ? 2 : 1;
  // A warp takes a row, so that pays unless the rows are few and long.
  const Index samples = stretch.x.size() / stretch.x.shape[stretch.axis] * length;
  const bool by_warps = executor.on_gpu() && length <= min(longest_listed_stretch, 2048 + samples / 256);
  const Tiles tiles(
      executor, stretch,
      {length, false, by_warps ? (parts - 1) * size_of(stretch.x.dtype) : 8 * parts * (terms + 2)});
  tiles.for_each_group(executor, [&](Executor& own, Index /*number*/, const Region& group) {
    Pass pass{tiles.read(own, group), stretch.axis, true};
    if (by_warps) {
      return tiles.write(own, group, [&](const ArrayView& out) {
        remove_listed(own, {pass.x, out, stretch.axis, 0, length, true}, {nullptr, 1}, terms - 1, times);
      });
    }
    choose_origins(own, pass);
    const Deviations tile(own, pass.x, stretch.axis, pass.origins, true);
    fit_with_gaps(own, tile, {length}, terms, at);
    tiles.write(own, group, [&](const ArrayView& out) { tile.store(own, out); });
  });
}

/// Rows that are longer than a tile are read twice.
void remove_in_segments(Executor& executor, const Tiles& tiles, const Region& group, int axis,
                        const SharedBasis& shared) {
  Region start = group;
  start.shape[axis] = 1;
  ArrayView origins = tiles.copy(executor, start);
  origins.strides = without_axis(origins.strides, axis);
  const GramPolynomials polynomials = shared.polynomials();
  const int terms = polynomials.terms;
  const Index rows = in_parts(origins).size();
  const Index count = rows * terms;
  double* sums = numbers(executor, tiles.segments() * count);
  for (const int reading : {0, 1}) {
    const Executor::Stage stage(executor, reading, 2);
    tiles.for_each_segment(executor, group, [&](Executor& own, Index segment, const Region& region) {
      const Deviations tile(own, tiles.read(own, region), axis, origins, false);
      const Vectors basis = shared.part(own, region.start[axis] - group.start[axis], tile.length);
      if (reading == 0)
        return project(own, tile.rows, rows, tile.length, basis, terms, sums + segment * count);
      subtract_combinations(own, rows, tile.length, {tile.rows, basis, sums, terms});
      tiles.write(own, region, [&](const ArrayView& out) { tile.store(own, out); });
    });
    if (reading == 1) return;
    map(executor, {1, 1, count}, MergeSegments{sums, tiles.segments(), count});
    map(executor, {1, rows, terms}, ScaleCoefficients{sums, polynomials});
  }
}

void remove_without_gaps(Executor& executor, const Stretch& stretch, int terms, const Times& times) {
  const int axis = stretch.axis;
  const Extent whole{stretch.length()};
  const bool uneven = times.values != nullptr;
  SharedBasis shared(executor, whole, terms, times);
  const auto remove_on_gpu = [&](const Stretch& part) {
    for_each_set(executor, part,
                 [&](const auto& rows) { remove_polynomial_on_gpu(executor, rows, shared.polynomials()); });
  };
  if (executor.on_gpu() && executor.holds(stretch.x) && executor.holds(stretch.out)) {
    if (uneven) shared.keep(executor);
    return remove_on_gpu(stretch);
  }

  const Tiles tiles(
      executor, stretch,
      {chunk_length, true, Index{8} * (terms + (is_complex_type(stretch.x.dtype) ? 2 : 1)), 16});
  if (tiles.segments() == 1 && (uneven || !executor.on_gpu())) shared.keep(executor);
  tiles.for_each_group(executor, [&](Executor& own, Index /*number*/, const Region& group) {
    if (tiles.segments() > 1) return remove_in_segments(own, tiles, group, axis, shared);
    Pass pass{tiles.read(own, group), axis};
    if (own.on_gpu()) {
      return tiles.write(own, group, [&](const ArrayView& out) {
        remove_on_gpu({pass.x, out, axis, 0, whole.length, false});
      });
    }
    choose_origins(own, pass);
    const Deviations tile(own, pass.x, axis, pass.origins, false);
    fit_without_gaps(own, tile, whole, shared);
    tiles.write(own, group, [&](const ArrayView& out) { tile.store(own, out); });
  });
}

}  // namespace

void check_times(Executor& executor, const ConstArrayView& times) {
  const Executor::Scope temporaries(executor);
  load_times(executor, times, times.data, {times.size()});
}

void remove_polynomial(Executor& executor, const Stretch& stretch, int order, const ConstArrayView* times) {
  const Executor::Scope temporaries(executor);
  const Extent whole{stretch.length()};
  const int terms = terms_for(order, whole.length);
  const ConstArrayView own =
      times != nullptr ? slice(*times, 0, stretch.first, stretch.last) : ConstArrayView();
  const Times at = times != nullptr ? load_times(executor, own, own.data, whole) : even_times(whole);
  stretch.skip_nan ? remove_with_gaps(executor, stretch, terms, times != nullptr ? &own : nullptr, at)
                   : remove_without_gaps(executor, stretch, terms, at);
}

void remove_listed_polynomials(Executor& executor, const Stretch& whole, const std::vector<Index>& bounds,
                               int order, const ConstArrayView* times) {
  const Executor::Scope temporaries(executor);
  const auto on_gpu = executor.upload(bounds);
  remove_listed(executor, whole, {on_gpu.get(), std::ssize(bounds) / 2}, order, times);
}

void remove_polynomial(Executor& executor, const Stretch& stretch, const ConstArrayView& origins,
                       const Extent& extent, int order, const Times& times) {
  const int terms = terms_for(order, extent.whole);
  const Deviations tile(executor, stretch.x, stretch.axis, origins, stretch.skip_nan);
  stretch.skip_nan ? fit_with_gaps(executor, tile, extent, terms, times)
                   : fit_without_gaps(executor, tile, extent, {executor, extent, terms, times});
  tile.store(executor, stretch.out);
}

}  // namespace twinkern::jobs::rows
