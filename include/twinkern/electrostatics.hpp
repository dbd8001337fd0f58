/// Electrostatics of conductors and dielectrics that are given as shapes. See docs/electrostatics.md.
///
/// Places and lists over the axes are in the order x, y, z. Arrays are indexed [y, x] or [z, y, x].
#pragma once

#include <array>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "twinkern/poisson.hpp"

namespace twinkern::electrostatics {

constexpr double vacuum_permittivity = 8.8541878188e-12;  ///< F/m, CODATA 2022.

using Point = std::vector<double>;

/// Between two opposite corners; a rectangle in 2D. With no thickness it is a plate.
struct Box {
  Point from, to;
};

/// A disc in 2D, a sphere in 3D.
struct Ball {
  Point centre;
  double radius = 0;
};

/// Between the centres of its two ends, in 3D.
struct Cylinder {
  Point from, to;
  double radius = 0;
};

/// In x and y. Two vertices make a plate at any angle.
struct Polygon {
  std::vector<std::array<double, 2>> vertices;
  std::optional<std::array<double, 2>> z;  ///< In 3D, the range of z; by default the whole box.
};

/// The solid inside a closed surface, in 3D.
struct Surface {
  ConstArrayView triangles;  ///< N x 3 corners x 3 coordinates. All are wound the same way.
};

/// Signed distances, negative inside, on an even grid over the box.
struct Distance {
  ConstArrayView values;
};

/// Inside where it is neither zero nor NaN, on an even grid over the box.
struct Mask {
  ConstArrayView values;
};

struct Region {
  std::variant<Box, Ball, Cylinder, Polygon, Distance, Mask, Surface> shape;
  bool outside = false;  ///< All but the shape.
};

struct Electrode {
  std::vector<Region> regions;
  std::optional<double> potential;  ///< Empty for a floating conductor.
  double charge = 0;                ///< The charge of a floating conductor.
  std::string name;                 ///< For messages.
};

struct Dielectric {
  Region region;
  double permittivity = 1;  ///< Relative. Zero lets no flux through.
};

struct Charge {
  Point at;
  double charge = 0;
};

/// The condition on one face of the box. By default a grounded wall.
struct Face {
  enum class Kind { potential, derivative, periodic, open };

  Kind kind = Kind::potential;
  double value = 0;  ///< The potential, or its outward derivative.
};

struct Problem {
  Point size;
  Point origin;                        ///< The lowest corner; zero if empty.
  bool axisymmetric = false;           ///< x is the radius, and y runs along the axis.
  std::vector<Face> faces = {Face{}};  ///< One for all, or the low and the high one of each axis.
  double permittivity = 1;             ///< Relative, outside the dielectrics.
  double epsilon0 = vacuum_permittivity;
  std::vector<Electrode> electrodes;
  std::vector<Dielectric> dielectrics;  ///< Later ones cover earlier ones, and electrodes cover all.
  std::vector<Charge> charges;
};

struct Options {
  std::optional<double> accuracy;          ///< The relative error to reach: 1e-3 unless there are `points`.
  std::vector<std::int64_t> points;        ///< Of an even grid, in place of `accuracy`.
  PoissonGrid grid = PoissonGrid::node;    ///< Of `points`, masks and distances.
  std::optional<bool> capacitance_matrix;  ///< A solve for each electrode. By default for up to 10.
  bool field = true;                       ///< Whether to keep the field at each point.

  // As in PoissonOptions, for each solve.
  PoissonMethod method = PoissonMethod::automatic;
  std::optional<double> tol;
  std::optional<std::int64_t> max_iterations;
  bool remove_mean = false;
};

/// In 2D, unless axisymmetric, charges, energies and capacitances are per unit length.
struct Result {
  std::vector<std::vector<double>> coordinates;  ///< Of the grid's points along each axis.
  Array potential;                               ///< Float64, on the host.
  Array field;                                   ///< -grad u, with x, y and z on a last axis.

  std::vector<double> potentials, charges;  ///< Of each electrode.
  /// On the low and the high face of each axis; NaN unless that is at a potential.
  std::vector<double> wall_charges;
  double energy = 0;
  std::optional<double> capacitance;  ///< Set if the conductors have just two potentials.
  std::optional<double> impedance;    ///< In ohms, if a 2D problem is a line's cross-section.
  /// Maxwell's, by rows, or empty. Infinite between conductors that touch.
  std::vector<double> capacitance_matrix;
  double peak_field = 0;  ///< Infinite at a sharp edge or a point charge.
  Point peak_at;          ///< Empty if that is infinite.

  /// The relative error of the capacitances, the impedance and the energy or, where the energy is infinite,
  /// of the potential. NaN if `tol` is 0.
  double error_estimate = 0;
  std::optional<double> peak_field_error;  ///< The relative error of a finite peak field.
  std::vector<std::string> notes;          ///< Why a figure is infinite or missing.
  PoissonReport report;                    ///< Of the solve that gave the potential.
};

/// Assembles on the host, and solves on the context's device.
TWINKERN_API Result solve(const Problem& problem, const Options& options = {}, const Context& context = {});

}  // namespace twinkern::electrostatics
