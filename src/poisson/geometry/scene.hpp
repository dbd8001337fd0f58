/// A checked problem: its bodies, conductors and faces, on no grid yet.
#pragma once

#include <span>

#include "exec/executor.hpp"
#include "poisson/geometry/solid.hpp"

namespace twinkern::electrostatics {

constexpr int no_conductor = -1;

/// A region of an electrode or a dielectric, or one of its periodic images.
struct Body {
  std::shared_ptr<const Solid> solid;
  std::vector<Vec> shifts;  ///< One, unless it is the outside of a solid and of all its images.
  bool outside = false;
  Bounds bounds;
  int conductor = no_conductor;
  double permittivity = 1;
  std::string name;

  bool conducts() const { return conductor != no_conductor; }
  /// Replaces `found` by its chords, sorted and disjoint. A conductor includes its surface.
  void chords(int axis, const Vec& point, double slack, std::vector<Chord>& found) const;
  /// By its chords along an axis, for which `found` is room.
  bool holds(const Vec& point, int axis, double slack, std::vector<Chord>& found) const;
};

/// A place where the field is infinite.
struct Singularity {
  Vec at, along;
  int body;
};

/// The conductors are the electrodes, then the six faces, then infinity.
struct Scene : Frame {
  /// With `on_points`, a conductor that is given as a mask ends at its outermost points, as `fixed` does.
  Scene(Executor& executor, const Problem& problem, const Options& options, bool on_points);

  int wall(int axis, int side) const { return electrodes + 2 * axis + side; }
  int far_away() const { return electrodes + 6; }
  int conductors() const { return electrodes + 7; }
  bool is_wall(int axis, int side) const { return faces[axis][side].kind == Face::Kind::potential; }
  bool is_open(int axis, int side) const { return faces[axis][side].kind == Face::Kind::open; }
  bool floats(int conductor) const { return is_nan(potentials[conductor]); }
  bool has_dielectrics() const { return !bodies.empty() && !bodies.front().conducts(); }
  bool has_slanting_dielectrics() const;

  /// The last of the bodies that hold a point, or null.
  const Body* body_at(const Vec& point) const;
  /// Refuses two electrodes that touch, unless they have one fixed potential. The lower number comes first.
  void check_may_touch(int first, int second, const Vec& at) const;
  /// The same without dielectrics.
  Scene emptied() const;

  bool axisymmetric = false;
  std::array<std::array<Face, 2>, 3> faces;
  Bounds domain;                  ///< The box, and the space that stands for all beyond its open faces.
  bool reaches_infinity = false;  ///< Whether flux escapes to infinity: 3D open space with no wall.
  double tolerance = 0;           ///< Places so near each other differ by rounding.
  double permittivity = 1;
  int electrodes = 0;
  std::vector<std::string> names;        ///< Of each conductor.
  std::vector<double> potentials;        ///< NaN if it floats.
  std::vector<double> floating_charges;  ///< Over epsilon0, as all charges in here are.
  std::vector<Body> bodies;              ///< The dielectrics in their order, then the electrodes.
  std::vector<std::pair<Vec, double>> charges;
  std::vector<Singularity> singularities;  ///< Among very many bodies, only the first.
  std::vector<std::string> notes;

 private:
  void set_box(const Problem& problem, const Options& options);
  void set_faces(const Problem& problem, double accuracy);
  void add_body(std::shared_ptr<const Solid> solid, Body body);
  void check_crossings(Executor& executor) const;
  void find_singularities(Executor& executor);
  bool is_singular(const Vec& point, const Vec& along, double radius) const;
};

/// Beyond so many bodies, nothing is done for each pair of them.
constexpr std::size_t few_bodies = 300;

/// "(0.5, 1)"
std::string describe_place(const Vec& point, int rank);

}  // namespace twinkern::electrostatics
