#include "entropy/window.hpp"

#include <algorithm>
#include <map>

#include "base/errors.hpp"
#include "base/views.hpp"
#include "exec/executor.hpp"

namespace twinkern::jobs::entropy {
namespace {

[[noreturn]] void refuse_size(const char* operation, const Shape& widths) {
  bad_value(operation, "window is ", describe(widths), ", over the limit of ", Neighbourhood::most_points,
            " points; use a smaller one");
}

}  // namespace

std::vector<SharedRun> shared_runs(const std::vector<Run>& runs, int windows) {
  std::map<std::array<int, 4>, unsigned> owners;
  for (const Run& run : runs) {
    for (int window = 0; window < windows; ++window)
      owners[{run.y, run.x + window, run.z, run.length}] |= 1U << window;
  }
  std::vector<SharedRun> shared;
  shared.reserve(owners.size());
  for (const auto& [run, bits] : owners) shared.push_back({{run[2], run[0], run[1], run[3]}, bits});
  return shared;
}

Neighbourhood::Neighbourhood(const char* operation, const Window& window, const Shape& image, Border border,
                             const Context* context) {
  const auto* footprint = std::get_if<ConstArrayView>(&window.form);
  if (const auto* width = std::get_if<Index>(&window.form)) {
    if (image.size() > 3 && *width > 1) {
      bad_value(operation, "window is one width, ", *width, ", but the image is ", describe(image),
                "; give a width for each axis, 1 where it is not to slide");
    }
    widths.assign(image.size(), *width);
  } else {
    widths = footprint != nullptr ? footprint->shape : std::get<Shape>(window.form);
  }
  if (widths.size() != image.size()) {
    bad_value(operation, "window has ", widths.size(), " axes but the image has ", image.size(),
              "; give a width for each, 1 where it is not to slide");
  }
  for (const Index width : widths) before.push_back(width / 2);
  if (footprint != nullptr) {
    take_footprint(operation, *footprint, context);
    points_in_image = std::min(points, dense_bytes(operation, image, DType::uint8));
  } else {
    take_box(operation, image, border);
  }
  if (std::count_if(widths.begin(), widths.end(), [](Index width) { return width > 1; }) > 3) {
    bad_value(operation, "window is ", describe(widths),
              " but may span three axes at most; give the others a width of 1");
  }
}

void Neighbourhood::take_box(const char* operation, const Shape& image, Border border) {
  const Shape asked = widths;
  for (std::size_t axis = 0; axis < image.size(); ++axis) {
    if (widths[axis] < 1)
      bad_value(operation, "window has a width of ", widths[axis], "; it must be 1 or more");
    if (border == Border::crop) {
      const Index reach = std::max<Index>(image[axis] - 1, 0);
      const Index after = std::min(widths[axis] - 1 - before[axis], reach);
      before[axis] = std::min(before[axis], reach);
      widths[axis] = before[axis] + 1 + after;
    }
    if (widths[axis] > most_points / points) refuse_size(operation, asked);
    points *= widths[axis];
    points_in_image *= std::min(widths[axis], image[axis]);
  }
}

void Neighbourhood::take_footprint(const char* operation, const ConstArrayView& footprint,
                                   const Context* context) {
  check_real(operation, "window", footprint);
  if (footprint.size() > most_points) refuse_size(operation, widths);
  points = footprint.size();
  if (context == nullptr && points > 0) return;
  Context on_host = context != nullptr ? *context : Context();
  on_host.device = Device::cpu;
  Executor executor(operation, on_host, {}, Executor::Role::helper);
  const ArrayView values = executor.temporary(widths, DType::float64);
  executor.copy(footprint, values);
  footprint_.resize(footprint.size());
  double weight = 0;
  for (Index i = 0; i < footprint.size(); ++i) {
    const auto value = element<double>(values.data, i);
    footprint_[i] = is_inside(value);
    if (!footprint_[i]) continue;
    if (weight != 0 && value != weight) {
      bad_value(operation, "window is a footprint with the weights ", weight, " and ", value,
                ", but every point counts alike; give one of true and false, such as footprint > 0");
    }
    weight = value;
  }
  points = std::count(footprint_.begin(), footprint_.end(), true);
  if (points == 0)
    bad_value(operation, "window is an empty footprint; it needs a point that is neither zero nor NaN");
}

Index Neighbourhood::count_runs(int axis) const {
  if (footprint_.empty()) return points / widths[axis];
  const Index stride = row_major_strides(widths)[axis];
  Index count = 0;
  for (Index i = 0; i < static_cast<Index>(footprint_.size()); ++i) {
    if (footprint_[i] && (i / stride % widths[axis] == 0 || !footprint_[i - stride])) ++count;
  }
  return count;
}

std::vector<Run> Neighbourhood::runs(int z, int y, int x) const {
  const Shape strides = row_major_strides(widths);
  const auto width = [&](int axis) { return axis < 0 ? 1 : static_cast<int>(widths[axis]); };
  const auto stride = [&](int axis) { return axis < 0 ? 0 : strides[axis]; };
  std::vector<Run> found;
  for (int j = 0; j < width(y); ++j) {
    for (int i = 0; i < width(x); ++i) {
      if (footprint_.empty()) {
        found.push_back({0, j, i, width(z)});
        continue;
      }
      bool open = false;
      for (int k = 0; k < width(z); ++k) {
        const bool inside = footprint_[k * stride(z) + j * stride(y) + i * stride(x)];
        if (inside && !open) found.push_back({k, j, i, 0});
        if (inside) ++found.back().length;
        open = inside;
      }
    }
  }
  return found;
}

}  // namespace twinkern::jobs::entropy
