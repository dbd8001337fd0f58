/// The small passes before and after the transforms. They check the source, remove the mean of a floating
/// problem, fill in the nodes on walls and measure the residual. All run on the device, so that the host
/// waits only once.
#pragma once

#include "poisson/direct/source.hpp"
#include "poisson/direct/team.hpp"
#include "poisson/grid/lattice.hpp"

namespace twinkern::jobs::poisson {

/// The mode that is constant across the tridiagonal axis. In a floating problem it holds the whole mean.
struct ConstantMode {
  Chain chain;
  double length;
  double* values;
  Index stride, item_stride;
  double* copies;  ///< Room for each item's values side by side, where they are quicker to read again.

  /// Subtracts the mean, and returns it. A second subtraction removes the rounding error of the first.
  TWINKERN_SHARED double centre(const Team& team, Index item) const {
    double* line = values + item * item_stride;
    double* copy = copies + item * chain.count;
    team.share_in_batches<8>(
        chain.count, [&](Index i) TWINKERN_INLINED { return line[i * stride]; },
        [&](Index i, double value) TWINKERN_INLINED { copy[i] = value; });
    const double most =
        team.sum(chain.count, [&](Index i) TWINKERN_INLINED { return chain[i].width * copy[i]; }) / length;
    const double rest = team.sum(chain.count, [&](Index i) TWINKERN_INLINED {
      return chain[i].width * (copy[i] - most);
    }) / length;
    team.share_in_batches<8>(
        chain.count, [&](Index i) TWINKERN_INLINED { return copy[i]; },
        [&](Index i, double value) TWINKERN_INLINED { line[i * stride] = value - most - rest; });
    return most + rest;
  }
};

struct SamplePoint {
  Index i[3];
};

/// The points where the residual is measured.
struct Sample {
  const SamplePoint* points;
  Index count;
  double* right_sides;  ///< At those points, for each item.
};

/// After the forward transforms, decides whether the source is `accepted`. It also saves the right side at
/// the sample's points, since the potential may overwrite f.
struct JudgeSource {
  RightSide right;
  ConstantMode constant;
  Sample sample;
  const Complex<double>* totals;  ///< See LinePass.
  Index pairs;
  double volume, face_magnitude;
  double least_magnitude, greatest_magnitude, greatest_imbalance;
  bool has_checked_walls;
  Findings* findings;

  TWINKERN_SHARED void operator()(const Team& team, Index item) const {
    const double level = right.level(item);
    const Complex<double> total =
        team.sum(pairs, [&](Index pair) TWINKERN_INLINED { return totals[item * pairs + pair]; });
    const double of_f = total.re, squares = total.im;
    const double mean = right.floating ? constant.centre(team, item) : 0;
    team.share(sample.count, [&](Index s) TWINKERN_INLINED {
      const Index z = sample.points[s].i[0], y = sample.points[s].i[1], x = sample.points[s].i[2];
      const double f = right.f.read(right.f.offset(item, z, y, x));
      sample.right_sides[item * sample.count + s] =
          fma(f - level, right.weight, right.inflow(z, y, x)) - mean;
    });
    team.share(1, [&](int) TWINKERN_INLINED {
      Findings& found = findings[item];
      found.magnitude = fma(of_f, right.weight, face_magnitude);
      found.norm = square_root(max(fnma(mean * mean, volume, squares), 0x1p-50 * squares));
      found.imbalance = !right.floating || found.magnitude == 0
                            ? 0
                            : abs(fma(level, right.weight, mean)) * volume / found.magnitude;
      const bool is_in_range = found.magnitude >= least_magnitude && found.magnitude <= greatest_magnitude;
      found.accepted = !(has_checked_walls && found.not_finite != 0) &&
                       (is_in_range || found.magnitude == 0) && found.imbalance < greatest_imbalance;
    });
  }
};

struct CentreSolution {
  ConstantMode constant;

  TWINKERN_SHARED void operator()(const Team& team, Index item) const { constant.centre(team, item); }
};

/// Estimates the residual from the sample. The last pass has left the sample's lines and their neighbours in
/// `u`, in float64.
struct MeasureResidual {
  Chain chains[3];
  Strided u;
  Sample sample;
  double screening, volume;
  const Findings* findings;
  Findings* reports;  ///< The same, completed, where the host can read them.

  /// Over some of the sample's points: two sums, and the maxima of |residual| / diagonal, the diagonal and
  /// |u|.
  struct Summary {
    double squares, volume, correction, stiffest, peak;

    TWINKERN_SHARED Summary operator+(const Summary& other) const {
      return {squares + other.squares, volume + other.volume, max(correction, other.correction),
              max(stiffest, other.stiffest), max(peak, other.peak)};
    }
  };

  TWINKERN_SHARED Summary measure(Index item, Index s) const {
    const SamplePoint point = sample.points[s];
    const double* values =
        static_cast<const double*>(u.data) + u.offset(item, point.i[0], point.i[1], point.i[2]);
    const double here = *values;
    double residual = fnma(screening, here, sample.right_sides[item * sample.count + s]);
    double diagonal = screening, own_volume = 1;
    TWINKERN_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const Chain& chain = chains[axis];
      const Index i = point.i[axis], stride = axis == 0 ? u.strides.z : axis == 1 ? u.strides.y : u.strides.x;
      const Index low = before(i, chain.count), high = after(i, chain.count);
      const auto flux = [&](double link, Index to) TWINKERN_INLINED {
        const double there = values[(to - i) * stride];
        return link == 0 ? 0 : link * (here - there);
      };
      const ChainNode own = chain[i];
      residual -= (flux(chain[low].link, low) + flux(own.link, high) + own.sink * here) / own.width;
      diagonal += (chain[low].link + own.link + own.sink) / own.width;
      own_volume *= own.width;
    }
    if (is_nan(residual)) return {infinity, own_volume, infinity, diagonal, infinity};
    return {residual * residual * own_volume, own_volume, residual == 0 ? 0 : abs(residual) / diagonal,
            diagonal, abs(here)};
  }

  TWINKERN_SHARED void operator()(const Team& team, Index item) const {
    Findings found = findings[item];
    // The result means nothing if the source was refused.
    const Summary all = team.sum(sample.count, [&](Index s) TWINKERN_INLINED { return measure(item, s); });
    if (team.member > 0) return;
    found.residual = square_root(all.squares / all.volume * volume);
    // A screened potential may be tiny at all the sample's points, so the right side gives a lower bound.
    found.peak = found.norm > 0
                     ? max(all.peak, found.norm / found.magnitude * found.norm / (2 * all.stiffest))
                     : all.peak;
    found.backward_error =
        all.correction == 0 ? 0 : all.correction / max(found.peak, found.magnitude / volume / all.stiffest);
    reports[item] = found;
  }
};

/// The walls of an axis that hold nodes.
struct Walls {
  Box box{0, 1, 1};   ///< The walls, and then the other two axes.
  Index places[2]{};  ///< Their indices along the axis.
};

/// Calls `pass(item, z, y, x)` on the nodes of walls, with indices that count all points.
template <class Pass>
TWINKERN_SHARED void visit_wall_node(const Pass& pass, int axis, Index item, Index across, Index first,
                                     Index second) {
  pass(item, axis == 0 ? across : first,
       axis == 0   ? first
       : axis == 1 ? across
                   : second,
       axis == 2 ? across : second);
}

/// For one axis. The box is that of the walls, with those of each item in turn.
template <class Pass>
struct OnWalls {
  Pass pass;
  int axis;
  Walls walls;

  TWINKERN_SHARED void operator()(Index wall, Index first, Index second) const {
    const bool has_both = walls.box.z == 2;
    visit_wall_node(pass, axis, has_both ? wall / 2 : wall, walls.places[has_both ? wall % 2 : 0], first,
                    second);
  }
};

/// For all axes in one launch. The box is 1, the items, and the nodes of each axis's walls in turn.
template <class Pass>
struct OnAllWalls {
  Pass pass;
  Walls walls[3];

  TWINKERN_SHARED void operator()(Index /*z*/, Index item, Index node) const {
    const Index first = walls[0].box.size(), second = first + walls[1].box.size();
    const int axis = node < first ? 0 : node < second ? 1 : 2;
    const Walls own = axis == 0 ? walls[0] : axis == 1 ? walls[1] : walls[2];
    node -= axis == 0 ? 0 : axis == 1 ? first : second;
    const Index row = node / own.box.x;
    const bool is_second = row >= own.box.y;
    visit_wall_node(pass, axis, item, is_second ? own.places[1] : own.places[0],
                    is_second ? row - own.box.y : row, node - row * own.box.x);
  }
};

/// Flags an item whose f is not finite at a node on a wall.
struct CheckNode {
  Strided f;
  Findings* findings;

  TWINKERN_SHARED void operator()(Index item, Index z, Index y, Index x) const {
    if (!is_finite(f.read(f.offset(item, z, y, x)))) raise_flag(&findings[item].not_finite);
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
