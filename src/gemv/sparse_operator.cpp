/// A sparse matrix that is prepared once. It is kept as it was given, and compressed along its other axis if
/// a product needs that, on each device that has been used.
#include <list>
#include <mutex>

#include "base/errors.hpp"
#include "exec/destination.hpp"
#include "gemv/operands.hpp"
#include "gemv/sparse.hpp"

namespace twinkern {
namespace {

using namespace jobs::gemv;

/// The compressed rows of the matrix or of its transpose, on one device.
struct Form {
  /// `a` is staged, and its indices have been checked.
  Form(Executor& executor, const SparseMatrix& a)
      : place(executor.place()), transposed(a.by_columns), rows(a.by_columns ? a.transposed() : a) {
    on_device(
        executor, [&](Executor& e) { keep_arrays(e); },
        [&](auto& e) {
          if (rows.indices.dtype == DType::int64 && fits_int32(rows)) {
            rows.indices = narrowed_on_gpu(e, rows.indices);
            rows.starts = narrowed_on_gpu(e, rows.starts);
          }
          keep_arrays(e);
          const Executor::Lasting lasting(e);
          tiling = tile_on_gpu(e, rows, true);
          tiling.sums = nullptr;  // Products may run side by side.
          wait_for_check(tiling);
          if (rows.indices.dtype == DType::int32) pack_on_gpu(e, rows, tiling);
          e.gpu().wait();  // Products may come on any stream.
        });
  }

  void keep_arrays(Executor& executor) {
    for (ConstArrayView* view : {&rows.values, &rows.indices, &rows.starts}) {
      const Array& kept =
          arrays.emplace_back(array_at(place, {view->shape, view->dtype}, executor.context()));
      executor.copy(*view, kept.view());
      *view = kept;
    }
  }

  Place place;
  bool transposed;
  SparseMatrix rows;
  std::vector<Array> arrays;
  Tiling tiling;
};

}  // namespace

struct SparseOperator::State {
  explicit State(Form form) : given(std::move(form)) {}

  /// Forms are made outside the lock, since that reports progress. Two threads may both make one.
  const Form& form(Executor& executor, bool transposed) {
    const Place place = executor.place();
    const auto is_wanted = [&](const Form& form) {
      return form.place == place && form.transposed == transposed;
    };
    if (is_wanted(given)) return given;
    {
      const std::lock_guard lock(mutex);
      if (const auto found = std::ranges::find_if(others, is_wanted); found != others.end()) return *found;
    }
    if (executor.capturing()) {
      bad_value(executor.operation(),
                "cannot be captured in a CUDA graph: the first product with a transpose, or ",
                "on another device, prepares the SparseOperator; make one before the capture");
    }
    const Executor::Scope scope(executor);
    const Executor::Stage preparing(executor);
    const SparseMatrix source =
        staged(executor, given.transposed ? given.rows.transposed() : given.rows, given.rows.values.dtype);
    Form made(executor, transposed == given.transposed ? source : recompressed(executor, source));
    const std::lock_guard lock(mutex);
    const auto found = std::ranges::find_if(others, is_wanted);
    return found != others.end() ? *found : others.emplace_back(std::move(made));
  }

  const Form given;
  std::mutex mutex;
  std::list<Form> others;  ///< Never removed, since a CUDA graph may point to them.
};

SparseOperator::SparseOperator(const SparseMatrix& a, const Context& context) {
  constexpr const char* operation = "SparseOperator";
  check_arrays(operation, a);
  execute(operation, context, {place_of(a.values)}, [&](Executor& executor) {
    const SparseMatrix stored = staged(executor, a, summed_type(a.values.dtype));
    check_indices(executor, stored);
    state_ = std::make_shared<State>(Form(executor, stored));
    state_->form(executor, false);
  });
}

SparseOperator SparseOperator::transposed() const {
  SparseOperator other = *this;
  other.transposed_ = !transposed_;
  return other;
}

std::int64_t SparseOperator::rows() const {
  const Form& given = state_->given;
  return transposed_ == given.transposed ? given.rows.rows : given.rows.columns;
}

std::int64_t SparseOperator::columns() const {
  const Form& given = state_->given;
  return transposed_ == given.transposed ? given.rows.columns : given.rows.rows;
}

DType SparseOperator::dtype() const { return state_->given.rows.values.dtype; }

ArraySpec infer::gemv(const SparseOperator& a, const ConstArrayView& x, const GemvOptions& options) {
  return sparse_spec(a.rows(), a.columns(), a.dtype(), x, options);
}

void gemv(const SparseOperator& a, const ConstArrayView& x, const Output& out, const GemvOptions& options,
          const Context& context) {
  constexpr const char* operation = "gemv";
  const Destination result(operation, "out", out, infer::gemv(a, x, options), place_of(x), context);
  const ConstArrayView written = result.view();
  check_apart_from_vectors(written, x, options);

  const Form& given = a.state_->given;
  const ConstArrayView& y = added_vector(options);
  Workload workload = sparse_workload(x.memory == Memory::gpu ? place_of(x) : given.place, given.rows);
  workload.replay_obstacle = replay_obstacle({&x, &written, y.rank() > 0 ? &y : nullptr});
  execute(operation, context, workload, [&](Executor& executor) {
    if (written.size() == 0) return;
    if (options.alpha == 0.0) {
      multiply_by_nothing(executor, x, executor.output(result.view()), options);
    } else {
      const Form& form = a.state_->form(executor, a.transposed_);
      Tiling tiling = form.tiling;
      std::optional<SparseMatrix> widened;
      const SparseMatrix& rows = written.dtype == a.dtype()
                                     ? form.rows
                                     : widened.emplace(staged(executor, form.rows, written.dtype));
      multiply_sparse(executor, rows, tiling, x, executor.output(result.view()), options);
    }
    executor.finish();
  });
}

}  // namespace twinkern
