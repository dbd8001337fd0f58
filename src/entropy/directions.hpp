#pragma once

#include "base/elementary.hpp"
#include "exec/map.hpp"

namespace twinkern::jobs::entropy {

/// Labels each vector with its zone of the sphere and its sector of that zone. A circle has one zone.
struct DirectionPass {
  const void* vectors;
  DType dtype;
  Box strides;
  int components;
  Index component_stride;
  const int* zone_starts;  ///< The first label of each zone from the north, and then the number of labels.
  int zones;
  float* labels;
  Box label_strides;

  TWINKERN_SHARED float label(Index at) const {
    const auto x = read_as<double>(vectors, dtype, at);
    const auto y = read_as<double>(vectors, dtype, at + component_stride);
    const double z = components == 3 ? read_as<double>(vectors, dtype, at + 2 * component_stride) : 0;
    const double largest = max(max(abs(x), abs(y)), abs(z));
    if (largest == 0 || !is_finite(x) || !is_finite(y) || !is_finite(z))
      return static_cast<float>(not_a_number);

    // The area north of a point is linear in its height, so that area in patches says which zone it is in.
    const double scale = power_of_two(-exponent_of(largest));
    const double length =
        square_root(fma(x * scale, x * scale, fma(y * scale, y * scale, z * scale * (z * scale))));
    const double patches_north = 0.5 * (1 - z * scale / length) * zone_starts[zones];
    int zone = 0;
    for (int end = zones; end - zone > 1;) {
      const int middle = (zone + end) / 2;
      (zone_starts[middle] <= patches_north ? zone : end) = middle;
    }
    const int sectors = zone_starts[zone + 1] - zone_starts[zone];
    // Multiples of 45 degrees fall on multiples of gcd(sectors, 8) eighths of a sector. The edges lie midway.
    const double lead = min(sectors & -sectors, 8) / 16.0;
    const int sector = static_cast<int>(fma(turns_of(x, y), static_cast<double>(sectors), lead));
    return static_cast<float>(zone_starts[zone] + (sector == sectors ? 0 : sector));
  }

  TWINKERN_SHARED void operator()(Index z, Index y, Index x) const {
    labels[label_strides.offset(z, y, x)] = label(strides.offset(z, y, x));
  }
};

}  // namespace twinkern::jobs::entropy
