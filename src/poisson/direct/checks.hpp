/// The small passes round the transforms: the verdict on a source, the mean of a floating problem, the nodes
/// on walls, and the residual. All run on the device, so that the host waits only once.
#pragma once

#include "poisson/direct/source.hpp"
#include "poisson/direct/team.hpp"
#include "poisson/grid/lattice.hpp"

namespace twinkern::jobs::poisson {

/// A sum runs through at most so many chunks, and then through their sums.
constexpr Index most_chunks = 256;

/// The sum of `term(i)`, for all the team. `partial` has room for a sum of each chunk and one more.
template <class F>
TWINKERN_SHARED double sum_in_order(const Team& team, Index count, double* partial, const F& term) {
  const Index length = max<Index>(ceil_div(count, most_chunks), 16);
  const Index chunks = ceil_div(count, length);
  team.each(chunks, [&](Index chunk) TWINKERN_INLINED {
    double sum = 0;
    for (Index i = chunk * length; i < min(count, (chunk + 1) * length); ++i) sum += term(i);
    partial[1 + chunk] = sum;
  });
  team.each(1, [&](int) TWINKERN_INLINED {
    double sum = 0;
    for (Index chunk = 0; chunk < chunks; ++chunk) sum += partial[1 + chunk];
    partial[0] = sum;
  });
  return partial[0];
}

/// The mode that is constant across the tridiagonal axis. In a floating problem it holds the whole mean.
struct ConstantMode {
  Chain chain;
  double length;
  double* values;
  Index stride, item_stride;

  /// Subtracts the mean, and returns it.
  TWINKERN_SHARED double centre(const Team& team, Index item, double* partial) const {
    double* line = values + item * item_stride;
    const auto term = [&](Index i) TWINKERN_INLINED { return chain[i].width * line[i * stride]; };
    const double mean = sum_in_order(team, chain.count, partial, term) / length;
    team.each(chain.count, [&](Index i) TWINKERN_INLINED { line[i * stride] -= mean; });
    return mean;
  }
};

struct SamplePoint {
  Index i[3];
};

/// The points where the residual is measured, and each item's working memory.
struct Sample {
  const SamplePoint* points;
  Index count;
  double* scratch;
  Index partials;  ///< Enough for `sum_in_order`.

  TWINKERN_SHARED Index size() const { return 3 * count + partials; }
  TWINKERN_SHARED double* values(Index item) const { return scratch + item * size(); }
  TWINKERN_SHARED double* partial(Index item) const { return values(item) + 3 * count; }
};

/// Follows the forward transforms. It also notes the right side in the sample, as the potential may replace
/// f.
struct JudgeSource {
  RightSide right;
  ConstantMode constant;
  Sample sample;
  const double* totals;
  Index lines;
  double volume, face_magnitude;
  double least_magnitude, greatest_magnitude, greatest_imbalance;
  Findings* findings;

  TWINKERN_SHARED void operator()(const Team& team, Index item) const {
    double* partial = sample.partial(item);
    const auto total = [&](int which) TWINKERN_INLINED {
      return sum_in_order(team, lines, partial, [&](Index line) TWINKERN_INLINED {
        return totals[2 * (item * lines + line) + which];
      });
    };
    const double of_f = total(0), squares = total(1);
    // In two steps, because the first leaves a mean that is small only beside what it removed.
    double mean = 0;
    for (int step = 0; right.floating && step < 2; ++step) mean += constant.centre(team, item, partial);
    const double level = right.level(item);
    team.each(sample.count, [&](Index s) TWINKERN_INLINED {
      const Index z = sample.points[s].i[0], y = sample.points[s].i[1], x = sample.points[s].i[2];
      const double f = right.f.read(right.f.offset(item, z, y, x));
      sample.values(item)[3 * s] = fma(f - level, right.weight, right.inflow(z, y, x)) - mean;
    });
    team.each(1, [&](int) TWINKERN_INLINED {
      Findings& found = findings[item];
      found.magnitude = fma(of_f, right.weight, face_magnitude);
      found.norm = square_root(max(fnma(mean * mean, volume, squares), 0x1p-50 * squares));
      found.imbalance = !right.floating || found.magnitude == 0
                            ? 0
                            : abs(fma(level, right.weight, mean)) * volume / found.magnitude;
      const bool is_in_range = found.magnitude >= least_magnitude && found.magnitude <= greatest_magnitude;
      found.accepted = found.is_spoilt == 0 && (is_in_range || found.magnitude == 0) &&
                       found.imbalance < greatest_imbalance;
    });
  }
};

struct CentreSolution {
  ConstantMode constant;
  Sample sample;

  TWINKERN_SHARED void operator()(const Team& team, Index item) const {
    constant.centre(team, item, sample.partial(item));
  }
};

/// Follows the last pass, which has left the lines of the sample and their neighbours in `u`, in float64.
struct MeasureResidual {
  Chain chains[3];
  Strided u;
  Sample sample;
  double screening, volume;
  Findings* findings;

  TWINKERN_SHARED void operator()(const Team& team, Index item) const {
    if (!findings[item].accepted) return;
    double* values = sample.values(item);
    team.each(sample.count, [&](Index s) TWINKERN_INLINED {
      const SamplePoint point = sample.points[s];
      const Index at = u.offset(item, point.i[0], point.i[1], point.i[2]);
      const double here = u.read(at);
      double residual = fnma(screening, here, values[3 * s]), diagonal = screening;
      TWINKERN_UNROLL
      for (int axis = 0; axis < 3; ++axis) {
        const Chain& chain = chains[axis];
        const Index i = point.i[axis], stride = axis == 0   ? u.strides.z
                                                : axis == 1 ? u.strides.y
                                                            : u.strides.x;
        const Index low = before(i, chain.count), high = after(i, chain.count);
        const auto flux = [&](double link, Index to) TWINKERN_INLINED {
          return link == 0 ? 0 : link * (here - u.read(at + (to - i) * stride));
        };
        const ChainNode own = chain[i];
        residual -= (flux(chain[low].link, low) + flux(own.link, high) + own.sink * here) / own.width;
        diagonal += (chain[low].link + own.link + own.sink) / own.width;
      }
      values[3 * s] = residual;
      values[3 * s + 1] = diagonal;
      values[3 * s + 2] = abs(here);
    });
    team.each(1, [&](int) TWINKERN_INLINED { summarise(values, findings[item]); });
  }

  TWINKERN_SHARED void summarise(const double* values, Findings& found) const {
    double squares = 0, sampled = 0, correction = 0, stiffest = 0, peak = 0;
    for (Index s = 0; s < sample.count; ++s) {
      const SamplePoint& point = sample.points[s];
      const double own =
          chains[0][point.i[0]].width * chains[1][point.i[1]].width * chains[2][point.i[2]].width;
      const double residual = values[3 * s], diagonal = values[3 * s + 1];
      squares = fma(residual * residual, own, squares);
      sampled += own;
      if (residual != 0) correction = max(correction, abs(residual) / diagonal);
      stiffest = max(stiffest, diagonal);
      peak = is_nan(residual) ? infinity : max(peak, values[3 * s + 2]);
    }
    found.residual = square_root(squares / sampled * volume);
    // The sample may miss all of a screened potential, but the right side shows how great it must be.
    if (found.norm > 0) peak = max(peak, found.norm / found.magnitude * found.norm / (2 * stiffest));
    found.peak = peak;
    found.backward_error = correction == 0 ? 0 : correction / max(peak, found.magnitude / volume / stiffest);
  }
};

/// Calls `pass(item, z, y, x)` on one or both walls of an axis, with indices that count all points. The box
/// is the walls of each item in turn, and then the other two axes.
template <class Pass>
struct OnWalls {
  Pass pass;
  int axis;
  Index first_wall, second_wall;  ///< Their indices along the axis. The second is 0 if there is only one.

  TWINKERN_SHARED void operator()(Index wall, Index first, Index second) const {
    const bool has_both = second_wall > 0;
    const Index across = has_both && wall % 2 == 1 ? second_wall : first_wall;
    pass(has_both ? wall / 2 : wall, axis == 0 ? across : first,
         axis == 0   ? first
         : axis == 1 ? across
                     : second,
         axis == 2 ? across : second);
  }
};

struct CheckNode {
  Strided f;
  Findings* findings;

  TWINKERN_SHARED void operator()(Index item, Index z, Index y, Index x) const {
    if (!is_finite(f.read(f.offset(item, z, y, x)))) raise_flag(&findings[item].is_spoilt);
  }
};

/// Gives a node the mean of the values of the Dirichlet walls that it lies on.
struct HoldNode {
  Strided out;
  FaceValues faces[3][2];
  double divisors[3][2];  ///< Of the values; 0 where a face holds no nodes.
  Index last[3];
  const Findings* findings;  ///< May be null.
  double common;             ///< The potential of all those walls, or NaN if they differ.

  TWINKERN_SHARED void operator()(Index item, Index z, Index y, Index x) const {
    if (findings != nullptr && !findings[item].accepted) return;
    if (!is_nan(common)) return out.write(out.offset(item, z, y, x), common);
    double sum = 0, count = 0;
    TWINKERN_UNROLL
    for (int face = 0; face < 6; ++face) {
      const int axis = face / 2, side = face % 2;
      const double divisor = divisors[axis][side];
      if ((axis == 0 ? z : axis == 1 ? y : x) != side * last[axis] || divisor == 0) continue;
      const double value = faces[axis][side](z, y, x);
      sum += divisor == 1 ? value : value / divisor;
      ++count;
    }
    out.write(out.offset(item, z, y, x), count == 1 ? sum : sum / count);
  }
};

}  // namespace twinkern::jobs::poisson
