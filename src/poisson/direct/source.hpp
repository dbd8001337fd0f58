/// The caller's arrays and the faces, as the passes of the direct solver see them. Indices count free points,
/// on the axes of a Separation, and an item is one source of a batch.
#pragma once

#include "base/views.hpp"
#include "cpu/instruction_sets.hpp"
#include "poisson/direct/chain.hpp"

namespace twinkern::jobs::poisson {

/// An array that is read may be of any real type. One that is written is float32 or float64.
struct Strided {
  void* data = nullptr;
  DType dtype = DType::float64;
  Index item_stride = 0;
  Box strides{0, 0, 0};

  TWINKERN_SHARED Index offset(Index item, Index z, Index y, Index x) const {
    return item * item_stride + strides.offset(z, y, x);
  }
  TWINKERN_SHARED double read(Index at) const {
    return dtype == DType::float64 ? element<double>(data, at) : read_as<double>(data, dtype, at);
  }
  TWINKERN_SHARED void write(Index at, double value) const {
    if (dtype == DType::float32) {
      static_cast<float*>(data)[at] = static_cast<float>(value);
    } else {
      static_cast<double*>(data)[at] = value;
    }
  }
};

struct FaceValues {
  double constant = 0;
  const double* values = nullptr;  ///< Null if constant.
  Box strides{0, 0, 0};

  TWINKERN_SHARED double operator()(Index z, Index y, Index x) const {
    return values != nullptr ? values[strides.offset(z, y, x)] : constant;
  }
};

/// The right side of the equations.
struct RightSide {
  Strided f;
  Chain chains[3];
  FaceValues faces[3][2];
  double face_weights[3][2];  ///< 0 where a face adds nothing.
  double weight;              ///< Of f.
  bool floating;
  Index probes[3];  ///< The places in an item of three points that are far apart.

  /// A guess at the mean of a floating problem's f. Subtracting it first keeps a large mean's rounding errors
  /// out of the transforms. It is the median of three values, which a point charge does not move.
  TWINKERN_SHARED double level(Index item) const {
    if (!floating) return 0;
    const Index first = item * f.item_stride;
    const double a = f.read(first + probes[0]), b = f.read(first + probes[1]), c = f.read(first + probes[2]);
    return max(min(a, b), min(max(a, b), c));
  }

  /// Whether point `i` of an axis lies beside a face that adds to the right side.
  TWINKERN_SHARED bool is_driven(int axis, int side, Index i) const {
    return face_weights[axis][side] != 0 && i == side * (chains[axis].count - 1);
  }
  TWINKERN_SHARED bool is_driven(int axis, Index i) const {
    return is_driven(axis, 0, i) || is_driven(axis, 1, i);
  }

  TWINKERN_SHARED bool is_driven() const {
    bool found = false;
    TWINKERN_UNROLL
    for (int face = 0; face < 6; ++face) found |= face_weights[face / 2][face % 2] != 0;
    return found;
  }

  /// What the faces add.
  TWINKERN_SHARED double inflow(Index z, Index y, Index x) const {
    double sum = 0;
    TWINKERN_UNROLL
    for (int face = 0; face < 6; ++face) {
      const int axis = face / 2, side = face % 2;
      if (is_driven(axis, side, axis == 0 ? z : axis == 1 ? y : x))
        sum = fma(face_weights[axis][side], faces[axis][side](z, y, x), sum);
    }
    return sum;
  }
};

/// What a solve finds out about one item. Sums are over the volume.
struct Findings {
  double magnitude;  ///< The sum of |f| and of the faces' terms, as they enter the right side.
  double norm;       ///< Of the right side that was solved for.
  double imbalance;
  double residual;        ///< Its norm, from a sample.
  double backward_error;  ///< The greatest residual in the sample, relative to the terms that cancel in it.
  double peak;            ///< max |u| in the sample, or a lower bound from the right side if greater.
  int not_finite;         ///< Whether f is not finite on a wall, where the transforms do not read it.
  /// Whether the source is finite, well inside the range of float64, and balanced. If not, nothing is
  /// written.
  bool accepted;
};

}  // namespace twinkern::jobs::poisson
