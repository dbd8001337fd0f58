/// The Poisson problem -div(permittivity grad u) + screening u = f in a 2D or 3D box. See docs/poisson.md.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "twinkern/array.hpp"

namespace twinkern {

/// The condition on one face of the box. A number stands for a face at that potential.
struct Boundary {
  enum class Kind { dirichlet, neumann, periodic, robin, open };

  Boundary(double potential = 0) : values(potential) {}
  Boundary(Kind of_face, Values over_face) : kind(of_face), values(std::move(over_face)) {}

  Kind kind = Kind::dirichlet;
  Values values;
  double a = 0, b = 1;  ///< Of a Robin face.
};

struct Dirichlet : Boundary {
  Dirichlet(Values potential = 0.0) : Boundary(Kind::dirichlet, std::move(potential)) {}
};

struct Neumann : Boundary {
  Neumann(Values outward_derivative = 0.0) : Boundary(Kind::neumann, std::move(outward_derivative)) {}
};

struct Periodic : Boundary {
  Periodic() : Boundary(Kind::periodic, 0.0) {}
};

/// a u + b du/dn = value, with n pointing outwards. a and b may not have opposite signs.
struct Robin : Boundary {
  Robin(double of_potential, double of_derivative, Values value = 0.0)
      : Boundary(Kind::robin, std::move(value)) {
    a = of_potential;
    b = of_derivative;
  }
};

/// The medium at the face goes on for ever, with no source in it.
struct Open : Boundary {
  Open() : Boundary(Kind::open, 0.0) {}
};

enum class Coordinates {
  cartesian,
  axisymmetric,  ///< Of a 2D grid whose axis 0 is the radius, from 0. The face there is ignored.
};

enum class PoissonGrid {
  node,  ///< The array includes the walls.
  cell,  ///< The walls lie half a spacing outside the array.
};

enum class PoissonMethod {
  multigrid,
  jacobi,
  direct,     ///< By transforms and tridiagonal systems. An error unless the problem separates.
  automatic,  ///< Direct wherever the problem separates, unless `tol` or `max_iterations` is 0. Else
              ///< multigrid.
};

struct PoissonOptions {
  std::vector<double> spacing = {1};  ///< One for all axes, or one for each.
  std::vector<Boundary> boundary =
      std::vector<Boundary>(1);  ///< One for all faces, or the low and the high one of each axis.
  PoissonGrid grid = PoissonGrid::node;
  Values permittivity = 1.0;
  std::optional<ConstArrayView> fixed;  ///< The potentials of electrodes, and NaN at free points.
  PoissonMethod method = PoissonMethod::automatic;
  /// The residual's L2 norm to reach, relative to that of a zero guess. Multigrid also goes on until its
  /// estimate of the error is under 100 times this. With 0, exactly `max_iterations` are run.
  double tol = 1e-10;
  /// If set, stopping short of `tol` is reported in the result rather than thrown.
  std::optional<std::int64_t> max_iterations;
  std::optional<ConstArrayView> initial;  ///< A starting guess, which a direct solve does not need.
  /// Where no potential is prescribed, remove the part of `f` that the flux does not balance, however large.
  bool remove_mean = false;
  Values screening = 0.0;
  /// In place of `permittivity`, an array for each axis with a value for each link along it: one fewer than
  /// the points, or as many if the axis is periodic. On a grid of cells, one more takes in the walls too.
  std::vector<ConstArrayView> face_permittivity;
  /// If not empty, for each axis the distances between its nodes or the widths of its cells. An axis that has
  /// none here goes by `spacing`.
  std::vector<std::vector<double>> graded;
  Coordinates coordinates = Coordinates::cartesian;
  /// If set, the last `rank` axes of `f` are the grid, and those before them are a batch of sources. Each
  /// source gets the bits that it would alone, and the report has the worst of each figure.
  std::optional<int> rank;
};

struct PoissonReport {
  bool converged = false;
  std::int64_t iterations = 0;
  double residual = 0;  ///< Relative, as `tol` is.
  /// Converged although the residual is above `tol`, because corrections no longer change the answer.
  bool at_rounding_floor = false;
  double imbalance = 0;  ///< The net source removed, over the total absolute source and flux.
  /// An estimate of the largest difference from the solution of the discrete equations, relative to the
  /// largest |u|. Infinite if no iteration has been run to tell.
  double error = 0;
};

/// Thrown after the last iterate has been written.
class TWINKERN_API NotConverged : public Error {
 public:
  NotConverged(const std::string& message, const PoissonReport& last)
      : Error(Kind::not_converged, message), report(last) {}

  PoissonReport report;
};

/// `f` is the source density. The potential has its shape, and is float32 if `f` is, else float64. It may
/// not overlap the permittivity or the boundary, from which the field, the energy and charges are derived.
TWINKERN_API PoissonReport poisson(const ConstArrayView& f, const Output& potential,
                                   const PoissonOptions& options = {}, const Context& context = {});

/// Keeps the set-up of one problem for many sources, and gives each the bits that poisson() does.
class TWINKERN_API PoissonSolver {
 public:
  /// Keeps no reference to the options' arrays. A starting guess is given to solve() instead.
  explicit PoissonSolver(const Shape& shape, const PoissonOptions& options = {}, const Context& context = {});
  PoissonSolver(PoissonSolver&& other) noexcept;
  PoissonSolver& operator=(PoissonSolver&& other) noexcept;
  ~PoissonSolver();

  /// Axes of `f` before the grid's are a batch of sources.
  ///
  /// The set-up moves if the call runs on another device than the last. Calls from several threads take
  /// turns, and one from this call's own progress callback is an error.
  PoissonReport solve(const ConstArrayView& f, const Output& potential,
                      const std::optional<ConstArrayView>& initial = {}, const Context& context = {});

  /// The GPU that the set-up is on; empty on the host. It stays there unless a context names another.
  std::optional<int> gpu() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// These take the options that the potential was solved with. Only the field takes a batch.

/// -grad u at each point, with the components on a last axis.
TWINKERN_API void electric_field(const ConstArrayView& potential, const Output& field,
                                 const PoissonOptions& options = {}, const Context& context = {});

/// Half the integral of permittivity |grad u|^2.
TWINKERN_API double field_energy(const ConstArrayView& potential, const PoissonOptions& options = {},
                                 const Context& context = {});

/// By Gauss's law, the charge on the points where `region` is neither zero nor NaN.
TWINKERN_API double enclosed_charge(const ConstArrayView& potential, const ConstArrayView& region,
                                    const PoissonOptions& options = {}, const Context& context = {});

/// The charge on the low and the high wall of each axis in turn: the flux that leaves it for the box.
/// `f` is the source, which is needed where nodes lie on a wall of prescribed potential.
TWINKERN_API std::vector<double> wall_charges(const ConstArrayView& potential, const std::optional<Values>& f,
                                              const PoissonOptions& options = {},
                                              const Context& context = {});

namespace infer {

TWINKERN_API ArraySpec poisson(const ConstArrayView& f, const PoissonOptions& options = {});
TWINKERN_API ArraySpec electric_field(const ConstArrayView& potential, const PoissonOptions& options = {});

}  // namespace infer
}  // namespace twinkern
