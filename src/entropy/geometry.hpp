#pragma once

#include "entropy/slide.hpp"

namespace twinkern::jobs::entropy {

/// The image as a batch of boxes whose z axis is the one to slide along. Strides are those of the first
/// input, the second, the mask and the output.
struct Geometry {
  /// `second` and `mask` may have no data.
  Geometry(const Neighbourhood& window, const ConstArrayView& image, const ConstArrayView& second,
           const ConstArrayView& mask, const Shape& out_strides);

  Box along(int array) const {
    return {axes[0].strides[array], axes[1].strides[array], axes[2].strides[array]};
  }
  Box extents() const { return {axes[0].extent, axes[1].extent, axes[2].extent}; }
  /// How many pieces of that size cover each axis.
  Box grid_of(const Box& piece) const {
    const Box image = extents();
    return {ceil_div(image.z, piece.z), ceil_div(image.y, piece.y), ceil_div(image.x, piece.x)};
  }

  struct Piece {
    Axis::Strides offsets;  ///< Of its box in the batch.
    Box start, outputs;
  };
  /// Where each box is cut into a `grid` of pieces of that `size`.
  Piece piece(const Box& size, const Box& grid, Index number) const;

  Axis axes[3];
  int image_axes[3];  ///< Which each of those is, or -1 for an axis of the batch.
  Axes batch;
  Box before;
  Stencil stencil;
};

}  // namespace twinkern::jobs::entropy
