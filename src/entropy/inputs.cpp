#include "entropy/inputs.hpp"

#include "base/errors.hpp"
#include "exec/pipeline.hpp"

namespace twinkern::jobs::entropy {

Inputs checked_inputs(const char* operation, const ConstArrayView& a, const ConstArrayView* b,
                      const std::optional<ConstArrayView>& mask) {
  const char* a_name = b == nullptr ? "image" : "a";
  Inputs inputs = {{a_name, &a}};
  if (b != nullptr) inputs.emplace_back("b", b);
  if (mask) inputs.emplace_back("mask", &*mask);
  for (const auto& [name, view] : inputs) {
    check_real(operation, name, *view);
    check_same_shape(operation, a_name, a.shape, name, view->shape);
  }
  if (a.rank() == 0) bad_value(operation, a_name, " is a scalar; it needs at least one axis");
  return inputs;
}

Inputs checked_inputs(const char* operation, const ConstArrayView& a, const ConstArrayView* b,
                      const EntropyOptions& options) {
  Inputs inputs = checked_inputs(operation, a, b, options.mask);
  check_bins(operation, options.bins);
  if (options.second_bins) check_bins(operation, *options.second_bins);
  check_base(operation, options.base);
  return inputs;
}

void check_base(const char* operation, double base) {
  if (!(base > 1) || !is_finite(base))
    bad_value(operation, "base is ", base, "; it must be a finite number above 1");
}

double bytes_of(const char* operation, const Inputs& inputs) {
  double bytes = 0;
  for (const auto& [name, view] : inputs) {
    if (view->memory == Memory::none) bad_value(operation, name, " has no data");
    bytes += static_cast<double>(view->size()) * size_of(view->dtype);
  }
  return bytes;
}

void for_each_piece(Executor& executor, const std::vector<ConstArrayView>& arrays, Index most_points,
                    const std::function<void(const std::vector<ConstArrayView>&)>& f) {
  const ConstArrayView& first = arrays.front();
  Index point_bytes = 0, budget = Index{1} << 30;
  for (const ConstArrayView& array : arrays) {
    if (array.data == nullptr) continue;
    point_bytes += size_of(array.dtype);
    budget = min(budget, piece_budget(executor, {&array}, 64 << 20));
  }
  PieceGrid grid{first.shape, first.shape};
  const auto fits = [&](const Shape& piece) {
    return dense_bytes(executor.operation(), piece, DType::uint8) <= min(most_points, budget / point_bytes);
  };
  if (!grid.shrink(first.strides, grain_of(first), -1, fits))
    grid.shrink(first.strides, Shape(first.rank(), 1), -1, fits);
  std::vector<Flow> flows;
  for (const ConstArrayView& array : arrays) {
    if (array.data != nullptr) flows.push_back({array, grid.piece, false});
  }
  const auto regions = [&](Index number) { return std::vector(flows.size(), grid.region(number)); };
  Pipeline(executor, flows)
      .run(grid.count(), regions, [&](Index /*number*/, const std::vector<ArrayView>& views) {
        std::vector<ConstArrayView> pieces = arrays;
        auto view = views.begin();
        for (ConstArrayView& piece : pieces) {
          if (piece.data != nullptr) piece = *view++;
        }
        f(pieces);
      });
}

}  // namespace twinkern::jobs::entropy
