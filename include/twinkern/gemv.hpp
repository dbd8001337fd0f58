/// Matrix-vector products. See docs/gemv.md.
#pragma once

#include <complex>
#include <optional>

#include "twinkern/array.hpp"

namespace twinkern {

struct GemvOptions {
  std::complex<double> alpha = 1;            ///< If 0, neither `a` nor `x` is read.
  std::optional<std::complex<double>> beta;  ///< Needed if there is a `y`. If 0, `y` is not read.
  std::optional<ConstArrayView> y;           ///< Needed if `beta` is given and not 0. May be `out`.
  bool conjugate = false;                    ///< Use the complex conjugate of `a`.
};

/// out = alpha a x + beta y, for `a` of shape (..., m, n), `x` of (..., n) and `y` of (..., m). Leading axes
/// are a batch and broadcast. For the transposed product pass `a.transposed()`.
TWINKERN_API void gemv(const ConstArrayView& a, const ConstArrayView& x, const Output& out,
                       const GemvOptions& options = {}, const Context& context = {});

namespace infer {

TWINKERN_API ArraySpec gemv(const ConstArrayView& a, const ConstArrayView& x,
                            const GemvOptions& options = {});

}  // namespace infer
}  // namespace twinkern
