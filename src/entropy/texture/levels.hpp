#pragma once

#include "twinkern/texture.hpp"

namespace twinkern::jobs::entropy {

void check_levels(const char* operation, const GlcmOptions& options);

/// The edges of the grey levels. It reads the image, unless the options settle them.
std::vector<double> grey_levels(const char* operation, const ConstArrayView& image,
                                const GlcmOptions& options, const Context& context);

}  // namespace twinkern::jobs::entropy
