/// Equal bins over a range, settled on the host or, in a CUDA graph, on the device.
#pragma once

#include "entropy/coding.hpp"

namespace twinkern::jobs::entropy {

/// What a Survey found.
struct Findings {
  std::uint64_t least_key = 0, greatest_key = 0;
  double least = 0, greatest = 0;
  bool fractional = false, infinite = false;
};

TWINKERN_SHARED Findings findings_from(Findings found, DType dtype) {
  if (found.least_key > found.greatest_key) return {0, 0, 0, 0, false, found.infinite};
  const auto value = [&](std::uint64_t key) {
    if (!is_integer(dtype)) return from_ordered_key(key) + 0.0;
    if (!is_signed_integer(dtype)) return static_cast<double>(key);
    return static_cast<double>(static_cast<std::int64_t>(key ^ std::uint64_t{1} << 63));
  };
  found.least = value(found.least_key);
  found.greatest = value(found.greatest_key);
  return found;
}

/// As if every value of the type occurred.
inline Findings findings_of_any(DType dtype) {
  if (!is_integer(dtype)) return {.fractional = true};
  const std::uint64_t span = ~std::uint64_t{0} >> (64 - 8 * size_of(dtype));
  const std::uint64_t least = is_signed_integer(dtype) ? (std::uint64_t{1} << 63) - (span / 2 + 1) : 0;
  return findings_from(Findings{least, least + span}, dtype);
}

TWINKERN_SHARED bool is_single(DType dtype) { return !is_integer(dtype) && dtype != DType::float64; }

/// NumPy compares float32 data with a bound that it has rounded to float32.
TWINKERN_SHARED double as_bound(double bound, DType dtype) {
  const auto rounded = static_cast<float>(bound);
  return is_single(dtype) && is_finite(rounded) ? rounded : bound;
}

TWINKERN_SHARED bool rounds_integers(DType dtype, std::pair<double, double> range) {
  return is_integer(dtype) && max(-range.first, range.second) >= 0x1p53;
}

/// Returns the range that the bins cover.
TWINKERN_SHARED std::pair<double, double> code_equal(Coder& coder, DType dtype, Index count,
                                                     std::pair<double, double> range, bool given) {
  auto [low, high] = range;
  Edges edges{count};
  edges.single_edges =
      is_single(dtype) && is_finite(static_cast<float>(low)) && is_finite(static_cast<float>(high));
  edges.single_steps = edges.single_edges && !given && is_finite(static_cast<float>(high - low));
  const auto rounded = [&](double x) { return edges.single_steps ? static_cast<float>(x) : x; };
  if (low == high) {
    low = rounded(low - 0.5);
    high = rounded(high + 0.5);
  }
  edges.scale = is_finite(high - low) ? 1 : 0.25;
  edges.first = low * edges.scale;
  edges.step = rounded(rounded(high * edges.scale - edges.first) / rounded(static_cast<double>(count)));
  edges.bins_per_unit = 1 / edges.step;
  coder = {Coder::Form::edges,
           static_cast<std::uint64_t>(count),
           0,
           0,
           true,
           as_bound(low, dtype),
           as_bound(high, dtype),
           edges};
  return {low, high};
}

TWINKERN_SHARED Findings findings_from(const Maxima<4>& surveyed, DType dtype) {
  const auto& keys = surveyed.keys;
  return findings_from(Findings{~keys[Survey::not_least], keys[Survey::greatest], 0, 0,
                                keys[Survey::fractional] != 0, keys[Survey::infinite] != 0},
                       dtype);
}

/// Over the values that were found. Returns the range that the bins cover.
TWINKERN_SHARED std::pair<double, double> code_equal(Coder& coder, DType dtype, Index count,
                                                     const Findings& found) {
  const std::pair<double, double> range(found.least, found.greatest);
  const auto covered = code_equal(coder, dtype, count, range, false);
  if (rounds_integers(dtype, range)) {
    code_equal(coder, dtype, count, {0, static_cast<double>(found.greatest_key - found.least_key)}, false);
    coder.form = Coder::Form::offset_edges;
    coder.least_key = found.least_key;
  }
  return covered;
}

/// A pass of one point.
struct SettleEqualBins {
  const Maxima<4>* surveyed;
  DType dtype;
  Index count;
  Coder* coder;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index /*x*/) const {
    code_equal(*coder, dtype, count, findings_from(*surveyed, dtype));
  }
};

/// Writes each point's bin, or Coder::not_counted.
struct WriteBins {
  Source input;
  const Coder* coder;
  std::uint32_t* bins;
  Box strides;

  TWINKERN_SHARED void operator()(Index z, Index y, Index x) const {
    const Code code = coder->sparse_code(input, input.strides.offset(z, y, x));
    bins[strides.offset(z, y, x)] =
        code.counted ? static_cast<std::uint32_t>(code.value) : Coder::not_counted;
  }
};

}  // namespace twinkern::jobs::entropy
