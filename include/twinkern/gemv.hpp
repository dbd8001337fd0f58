/// Matrix-vector products, dense and sparse, and dot products. See docs/gemv.md.
#pragma once

#include <complex>
#include <memory>
#include <optional>

#include "twinkern/array.hpp"

namespace twinkern {

struct GemvOptions {
  std::complex<double> alpha = 1;            ///< If 0, neither `a` nor `x` is read.
  std::optional<std::complex<double>> beta;  ///< Needed if there is a `y`. If 0, `y` is not read.
  std::optional<ConstArrayView> y;           ///< Needed if `beta` is given and not 0. May be `out`.
  bool conjugate = false;                    ///< Use the complex conjugate of `a`.
};

/// out = alpha a x + beta y, for `a` of shape (..., m, n), `x` of (..., n) and `y` of (..., m). Leading axes
/// are a batch and broadcast. For the transposed product pass `a.transposed()`.
TWINKERN_API void gemv(const ConstArrayView& a, const ConstArrayView& x, const Output& out,
                       const GemvOptions& options = {}, const Context& context = {});

/// A matrix in compressed sparse rows: row i has `values[e]` in column `indices[e]`, for each e from
/// `starts[i]` up to `starts[i + 1]`. Columns may come in any order, and repeated ones add up.
struct SparseMatrix {
  explicit SparseMatrix(std::int64_t row_count, std::int64_t column_count, ConstArrayView entries,
                        ConstArrayView their_columns, ConstArrayView row_starts)
      : rows(row_count),
        columns(column_count),
        values(std::move(entries)),
        indices(std::move(their_columns)),
        starts(std::move(row_starts)) {}

  /// The same arrays as the transposed matrix, which is then in compressed columns.
  SparseMatrix transposed() const {
    SparseMatrix other = *this;
    std::swap(other.rows, other.columns);
    other.by_columns = !by_columns;
    return other;
  }

  std::int64_t rows, columns;
  ConstArrayView values;
  ConstArrayView indices, starts;  ///< Both int32, or both int64.
  bool by_columns = false;         ///< `starts` are those of columns, and `indices` are rows.
};

/// The same product for a sparse matrix. An index out of range is an error, and leaves `out` as it was.
TWINKERN_API void gemv(const SparseMatrix& a, const ConstArrayView& x, const Output& out,
                       const GemvOptions& options = {}, const Context& context = {});

/// A sparse matrix that is checked and prepared once, for many products. They have the bits of the plain
/// call, never wait for the GPU, and can be captured in a CUDA graph. Copies share their data, and may be
/// used from several threads at once.
class TWINKERN_API SparseOperator {
 public:
  /// Keeps a copy of `a`, on the context's device or else where `a` is.
  explicit SparseOperator(const SparseMatrix& a, const Context& context = {});

  /// Its entries are sorted in its first product, and then kept.
  SparseOperator transposed() const;

  std::int64_t rows() const;
  std::int64_t columns() const;
  DType dtype() const;

 private:
  struct State;
  friend TWINKERN_API void gemv(const SparseOperator&, const ConstArrayView&, const Output&,
                                const GemvOptions&, const Context&);

  std::shared_ptr<State> state_;
  bool transposed_ = false;
};

/// Runs on the GPU if `x` or the operator is there. The first product on another device copies the operator
/// to it. An Array for `out` is allocated beside `x`.
TWINKERN_API void gemv(const SparseOperator& a, const ConstArrayView& x, const Output& out,
                       const GemvOptions& options = {}, const Context& context = {});

struct DotOptions {
  int axis = -1;           ///< Of each of the two arrays.
  bool conjugate = false;  ///< Use the complex conjugate of `x`.
};

/// The sum of x y along an axis, with the types and the bits of `gemv`. The other axes broadcast.
TWINKERN_API void dot(const ConstArrayView& x, const ConstArrayView& y, const Output& out,
                      const DotOptions& options = {}, const Context& context = {});

namespace infer {

TWINKERN_API ArraySpec gemv(const SparseMatrix& a, const ConstArrayView& x, const GemvOptions& options = {});
TWINKERN_API ArraySpec gemv(const SparseOperator& a, const ConstArrayView& x,
                            const GemvOptions& options = {});
TWINKERN_API ArraySpec dot(const ConstArrayView& x, const ConstArrayView& y, const DotOptions& options = {});
TWINKERN_API ArraySpec gemv(const ConstArrayView& a, const ConstArrayView& x,
                            const GemvOptions& options = {});

}  // namespace infer
}  // namespace twinkern
