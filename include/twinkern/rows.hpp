/// Reductions and trend removal along an axis of a strided array. A "row" is a line along that axis.
///
/// Results are float32 for float32 and for inputs of 16 bits or fewer, else float64, and complex for complex
/// input, except where a function says otherwise. See docs/rows.md.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "twinkern/array.hpp"

namespace twinkern {

/// One axis, several as in `{0, 2}`, or `ReducedAxes::all()`. Over several, a row is their elements in C
/// order.
struct ReducedAxes {
  using Numbers = SmallVector<int, 6>;

  ReducedAxes(int axis) : numbers(Numbers{axis}) {}
  ReducedAxes(std::initializer_list<int> axes) : numbers(axes) {}
  explicit ReducedAxes(std::optional<Numbers> axes) : numbers(std::move(axes)) {}
  static ReducedAxes all() { return ReducedAxes(std::nullopt); }

  std::optional<Numbers> numbers;  ///< Absent for all.
};

struct RowOptions {
  ReducedAxes axis = -1;
  bool skipna = false;    ///< Leave NaN out. Otherwise it spoils its own row.
  double ddof = 0;        ///< `var` and `stddev` divide by the count minus this.
  bool keepdims = false;  ///< The reduced axes stay in the result, with extent 1.
};

/// Integers are summed exactly, into int64 (uint64 if unsigned); overflow is an error.
TWINKERN_API void sum(const ConstArrayView& x, const Output& out, const RowOptions& options = {},
                      const Context& context = {});
TWINKERN_API void mean(const ConstArrayView& x, const Output& out, const RowOptions& options = {},
                       const Context& context = {});

/// Real, also for complex input. `stddev` is Python's `std`.
TWINKERN_API void var(const ConstArrayView& x, const Output& out, const RowOptions& options = {},
                      const Context& context = {});
TWINKERN_API void stddev(const ConstArrayView& x, const Output& out, const RowOptions& options = {},
                         const Context& context = {});

/// In the input's type. Complex numbers are ordered by real part, then by imaginary part.
TWINKERN_API void min(const ConstArrayView& x, const Output& out, const RowOptions& options = {},
                      const Context& context = {});
TWINKERN_API void max(const ConstArrayView& x, const Output& out, const RowOptions& options = {},
                      const Context& context = {});

struct RemoveDcOptions {
  int axis = -1;
  bool skipna = false;
  std::optional<Output> means;  ///< Receives what `mean` would give.
  /// Subtracts from sample i the mean of this many samples from i - window / 2 on, cropped at the row's ends.
  std::optional<std::int64_t> window;
};

/// Subtracts each row's mean, or its moving mean. `out` may be `x`. Reads the input once where a row fits on
/// chip.
TWINKERN_API void remove_dc(const ConstArrayView& x, const Output& out, const RemoveDcOptions& options = {},
                            const Context& context = {});

enum class Trend { constant, linear };

struct DetrendOptions {
  int axis = -1;
  Trend type = Trend::linear;
  /// The trend is fitted anew from each of these samples on, unless `type` is constant.
  std::vector<std::int64_t> break_points;
  bool skipna = false;
  std::optional<int> order;  ///< The degree of a polynomial, from 0 to 10, in place of the line.
  /// The time of each sample of a row, in any order. By default samples are evenly spaced.
  std::optional<ConstArrayView> times;
};

/// Subtracts each row's least-squares trend, as scipy.signal.detrend does. `out` may be `x`.
TWINKERN_API void detrend(const ConstArrayView& x, const Output& out, const DetrendOptions& options = {},
                          const Context& context = {});

enum class RowFunction { sum, mean, var, stddev, min, max, remove_dc, detrend };

/// One segment of rows that are spread over several processes. All segments but the last have the same
/// length, a power of two and at least 1,024, and the result then has the bits of a call on whole rows.
struct RowSegment {
  using Sums = std::vector<std::byte>;

  RowFunction function = RowFunction::sum;  ///< `detrend` takes no break points.
  bool skipna = false;
  double ddof = 0;
  std::int64_t first = 0;        ///< Where the segment starts in the rows.
  std::int64_t row_length = 0;   ///< Of the whole rows.
  ConstArrayView first_samples;  ///< Of the whole rows, one for each.
  /// For each pass over the rows so far, the sums of all segments in order. A call merges them.
  std::vector<std::vector<Sums>> readings;
  int order = 1;  ///< For `detrend`, from 1 to 10.
  /// For `detrend`: the time of the rows' first sample, and then those of the segment.
  std::optional<ConstArrayView> times;
};

/// Takes the next step, on the CPU, for a matrix `x` whose rows are the segment. If the function needs
/// another pass, returns this segment's sums for it. If not, writes the result for this segment and
/// returns nothing.
TWINKERN_API std::optional<RowSegment::Sums> compute_segment(const ConstArrayView& x, const Output& out,
                                                             RowSegment& segment,
                                                             const Context& context = {});

namespace infer {

TWINKERN_API ArraySpec sum(const ConstArrayView& x, const RowOptions& options = {});
TWINKERN_API ArraySpec mean(const ConstArrayView& x, const RowOptions& options = {});
TWINKERN_API ArraySpec var(const ConstArrayView& x, const RowOptions& options = {});
TWINKERN_API ArraySpec stddev(const ConstArrayView& x, const RowOptions& options = {});
TWINKERN_API ArraySpec min(const ConstArrayView& x, const RowOptions& options = {});
TWINKERN_API ArraySpec max(const ConstArrayView& x, const RowOptions& options = {});
/// The means are those of `mean`.
TWINKERN_API ArraySpec remove_dc(const ConstArrayView& x, const RemoveDcOptions& options = {});
TWINKERN_API ArraySpec detrend(const ConstArrayView& x, const DetrendOptions& options = {});

}  // namespace infer
}  // namespace twinkern
