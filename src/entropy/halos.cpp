#include "entropy/halos.hpp"

#include <algorithm>

namespace twinkern::jobs::entropy {
namespace {

/// Large, because halos are computed and moved for nothing.
constexpr Index enough_on_gpu = 1 << 30;

class Halos {
 public:
  Halos(const Shape& image, const Neighbourhood& window, Border border) : image_(image), border_(border) {
    // The same on both sides, since a mirror shows one side on the other.
    for (int axis = 0; axis < std::ssize(image); ++axis)
      depths_.push_back(max(window.before[axis], window.widths[axis] - 1 - window.before[axis]));
  }

  Index depth(int axis) const { return depths_[axis]; }

  Shape room_for(Shape piece) const {
    for (std::size_t axis = 0; axis < piece.size(); ++axis)
      piece[axis] = min(piece[axis] + 2 * depths_[axis], image_[axis]);
    return piece;
  }

  Region round(Region core) const {
    for (std::size_t axis = 0; axis < image_.size(); ++axis) {
      Index first = core.start[axis] - depths_[axis];
      Index last = core.start[axis] + core.shape[axis] + depths_[axis];
      if (border_ != Border::wrap || last - first >= image_[axis]) {
        first = border_ == Border::wrap ? 0 : max<Index>(first, 0);
        last = border_ == Border::wrap ? image_[axis] : min(last, image_[axis]);
      }
      core.start[axis] = first;
      core.shape[axis] = last - first;
    }
    return core;
  }

 private:
  Shape image_, depths_;
  Border border_;
};

}  // namespace

void map_with_halos(Executor& executor, const std::vector<ConstArrayView>& inputs, const ArrayView& out,
                    const Neighbourhood& window, Border border,
                    const std::function<void(const std::vector<ArrayView>&, const ArrayView&)>& map) {
  const ConstArrayView& image = inputs.front();
  const Halos halos(image.shape, window, border);
  Index point_bytes = 8;
  ConstArrayView stored = out;
  for (const ConstArrayView& input : inputs) {
    point_bytes += Index{size_of(input.dtype)} * (executor.on_gpu() ? 2 : 1);
    if (input.memory == Memory::stored) stored = input;
  }
  // Some pieces even where one would fit, so that copies overlap the work.
  const Index budget = piece_budget(
      executor, {&stored}, std::clamp<Index>(image.size() * point_bytes / 8, 64 << 20, enough_on_gpu));
  const auto fits = [&](const Shape& piece) {
    return dense_bytes(executor.operation(), halos.room_for(piece), DType::uint8) * point_bytes <= budget;
  };
  PieceGrid grid{image.shape, image.shape};
  const int fastest = axes_by_stride(image.strides).front();
  // The axis whose halo costs least, but lines stay long.
  const auto next = [&](const std::vector<int>& axes) {
    const auto worth = [&](int axis) {
      return static_cast<double>(grid.piece[axis]) / (static_cast<double>(halos.depth(axis)) + 1e-9) /
             (axis == fastest ? 16 : 1);
    };
    return static_cast<std::size_t>(std::ranges::max_element(axes, {}, worth) - axes.begin());
  };
  Shape least = grain_of(image);
  for (int turn = 0; turn < 2 && !grid.shrink(image.strides, least, -1, fits, next); ++turn) {
    for (int axis = 0; axis < image.rank(); ++axis) least[axis] = max<Index>(halos.depth(axis), 1);
  }

  std::vector<Flow> flows;
  flows.reserve(inputs.size() + 1);
  for (const ConstArrayView& input : inputs)
    flows.push_back({input, halos.room_for(grid.piece), false, border == Border::wrap});
  flows.push_back({out, grid.piece, true});
  const auto regions = [&](Index number) {
    std::vector<Region> each(inputs.size(), halos.round(grid.region(number)));
    each.push_back(grid.region(number));
    return each;
  };
  Pipeline(executor, flows)
      .run(grid.count(), regions, [&](Index number, const std::vector<ArrayView>& views) {
        Region core = grid.region(number);
        const Region padded = halos.round(core);
        for (int axis = 0; axis < image.rank(); ++axis) core.start[axis] -= padded.start[axis];
        const ArrayView whole = executor.temporary(padded.shape, DType::float32, views.front().strides);
        map(views, whole);
        executor.copy(part_of(whole, core), views.back());
      });
}

}  // namespace twinkern::jobs::entropy
