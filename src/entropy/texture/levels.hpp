#pragma once

#include "exec/executor.hpp"
#include "twinkern/texture.hpp"

namespace twinkern::jobs::entropy {

void check_levels(const char* operation, const GlcmOptions& options);

/// The edges of the grey levels. It reads the arrays, on the executor's device, unless the options settle
/// them.
std::vector<double> grey_levels(Executor& executor, const ConstArrayView& image, const ConstArrayView& mask,
                                const GlcmOptions& options);

}  // namespace twinkern::jobs::entropy
