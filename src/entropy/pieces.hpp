#pragma once

#include "entropy/bins.hpp"
#include "entropy/window.hpp"

namespace twinkern::jobs::entropy {

/// Checked, and on the executor's device.
struct Problem {
  Measure measure;
  const BinnedInput& first;
  const BinnedInput& second;  ///< Its view has no data if there is one input.
  ConstArrayView mask;        ///< Has no data if there is none.
  const Neighbourhood& window;
  Border border;
  double base;
  ArrayView out;
};

/// Cuts the image into pieces, which bounds the working memory, and labels and slides through each. The GPU
/// takes a few large pieces in turn; on the CPU each thread takes small ones.
void compute_map(Executor& executor, const Problem& problem);

}  // namespace twinkern::jobs::entropy
