#pragma once

#include <vector>

#include "base/numbers.hpp"
#include "twinkern/entropy.hpp"

namespace twinkern::jobs::entropy {

/// Consecutive points of a window along z, the axis that it slides on. A step along z takes in the point
/// after each run and drops its first. Coordinates count from the window's corner.
struct Run {
  int z, y, x, length;
};

/// A run, and a bit for each of the windows that it belongs to.
struct SharedRun {
  Run run;
  unsigned windows;
};

/// The runs of `windows` neighbours along x, each once.
std::vector<SharedRun> shared_runs(const std::vector<Run>& runs, int windows);

/// A checked window.
class Neighbourhood {
 public:
  static constexpr Index most_points = Index{1} << 26;

  /// Without a context a footprint is checked but not read, and stands for its bounding box.
  Neighbourhood(const char* operation, const Window& window, const Shape& image, Border border,
                const Context* context);

  /// Per axis of the image: the width of the bounding box, and how much of it lies before the centre.
  Shape widths, before;
  Index points = 1;
  /// The most of the window's points that can lie in the image: the sample size of its histogram.
  Index points_in_image = 1;

  Index count_runs(int axis) const;
  /// With the image's axes z, y and x, of which y and x may be -1 for none.
  std::vector<Run> runs(int z, int y, int x) const;

 private:
  void take_box(const char* operation, const Shape& image, Border border);
  void take_footprint(const char* operation, const ConstArrayView& footprint, const Context* context);

  std::vector<bool> footprint_;  ///< In C order; empty for a box.
};

}  // namespace twinkern::jobs::entropy
