#include "entropy/geometry.hpp"

#include <algorithm>
#include <cstdlib>

namespace twinkern::jobs::entropy {
namespace {

/// The axis along which a point costs the fewest updates, counting those that fill the first window. Among
/// near equals it is the slowest in memory, so that neighbouring windows are neighbours in memory.
int sliding_axis(const Neighbourhood& window, const ConstArrayView& image) {
  std::vector<double> costs;
  costs.reserve(image.rank());
  for (int axis = 0; axis < image.rank(); ++axis) {
    costs.push_back(2.0 * static_cast<double>(window.count_runs(axis)) +
                    static_cast<double>(window.points) / static_cast<double>(image.shape[axis]));
  }
  const auto wide_axes =
      std::count_if(window.widths.begin(), window.widths.end(), [](Index width) { return width > 1; });
  const auto allowed = [&](int axis) { return window.widths[axis] > 1 || wide_axes < 3; };
  double least = infinity;
  for (int axis = 0; axis < image.rank(); ++axis) {
    if (allowed(axis)) least = std::min(least, costs[axis]);
  }
  int chosen = -1;
  for (int axis = 0; axis < image.rank(); ++axis) {
    if (!allowed(axis) || costs[axis] > 1.1 * least) continue;
    if (chosen < 0 || std::abs(image.strides[axis]) > std::abs(image.strides[chosen])) chosen = axis;
  }
  return chosen;
}

}  // namespace

Geometry::Geometry(const Neighbourhood& window, const ConstArrayView& image, const ConstArrayView& second,
                   const ConstArrayView& mask, const Shape& out_strides) {
  const auto strides_or_first = [&](const ConstArrayView& view) {
    return view.data != nullptr ? &view.strides : &image.strides;
  };
  const std::initializer_list<const Shape*> strides = {&image.strides, strides_or_first(second),
                                                       strides_or_first(mask), &out_strides};
  struct Chosen {
    Axis axis;
    int index;  ///< In the image, or -1 for a batch axis.
  };
  std::vector<Chosen> chosen;
  Shape batch_shape = image.shape;
  const auto choose = [&](int index) {
    Axis axis{std::exchange(batch_shape[index], 1)};
    std::transform(strides.begin(), strides.end(), axis.strides.begin(),
                   [&](const Shape* of) { return (*of)[index]; });
    chosen.push_back({axis, index});
  };
  const int z = sliding_axis(window, image);
  choose(z);
  for (int index = 0; index < image.rank(); ++index) {
    if (index != z && window.widths[index] > 1) choose(index);
  }
  batch = merged_axes(batch_shape, strides);
  while (chosen.size() < 3) chosen.push_back({take_longest_axis(batch), -1});
  const auto distance = [](const Axis& axis) {
    return axis.extent == 1 ? INT64_MAX : std::abs(axis.strides[0]);
  };
  if (distance(chosen[1].axis) < distance(chosen[2].axis)) std::swap(chosen[1], chosen[2]);

  const auto per_axis = [&](const Shape& values, Index otherwise) {
    const auto value = [&](int i) { return chosen[i].index < 0 ? otherwise : values[chosen[i].index]; };
    return Box{value(0), value(1), value(2)};
  };
  for (int i = 0; i < 3; ++i) {
    axes[i] = chosen[i].axis;
    image_axes[i] = chosen[i].index;
  }
  before = per_axis(window.before, 0);
  stencil = {per_axis(window.widths, 1), window.runs(z, chosen[1].index, chosen[2].index),
             static_cast<int>(window.points), nullptr};
}

Geometry::Piece Geometry::piece(const Box& size, const Box& grid, Index number) const {
  const Box image = extents();
  const Box start{number / (grid.y * grid.x) % grid.z * size.z, number / grid.x % grid.y * size.y,
                  number % grid.x * size.x};
  return {offsets_at(batch, number / grid.size()),
          start,
          {min(size.z, image.z - start.z), min(size.y, image.y - start.y), min(size.x, image.x - start.x)}};
}

}  // namespace twinkern::jobs::entropy
