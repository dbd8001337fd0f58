// The joint entropy of two volumes of angles, over the 13 x 13 x 13 window around every voxel.
//
// The trap: scanning all 360 x 360 bins for each voxel takes so long that the display watchdog kills the
// kernel, and its timeout is easily taken for an illegal access. It is also easy never to reset the count
// between voxels, and to mix the bases of the logarithms. Here a histogram slides, sums are integers, and
// launches are short.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <vector>

#include <twinkern/entropy.hpp>

int main() {
  constexpr int side = 64;
  std::vector<std::int16_t> azimuth;
  std::vector<std::int16_t> elevation;
  for (int voxel = 0; voxel < side * side * side; ++voxel) {
    azimuth.push_back(static_cast<std::int16_t>(voxel % side * 5));
    elevation.push_back(static_cast<std::int16_t>(voxel / side % side * 5));
  }

  const twinkern::Shape shape = {side, side, side};
  twinkern::Array entropy;
  twinkern::local_joint_entropy({azimuth.data(), shape}, {elevation.data(), shape}, 13, entropy);

  // A whole window holds 13 x 13 pairs of angles, equally often. At a corner it is cropped to 7 x 7.
  const float centre = entropy.data<float>()[(32 * side + 32) * side + 32];
  const float corner = entropy.data<float>()[0];
  std::printf("centre %.6f bits, corner %.6f bits\n", centre, corner);
  return std::abs(centre - std::log2(169)) < 2e-6 && std::abs(corner - std::log2(49)) < 2e-6 ? 0 : 1;
}
