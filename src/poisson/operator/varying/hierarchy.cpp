/// Each level is 2^rank times smaller than the last, which bounds the memory. The halvings go to whichever
/// axis is then the most strongly coupled, so long cells are halved across more than once, and get more
/// sweeps.
#include "poisson/operator/varying/hierarchy.hpp"

#include <cmath>

#include "base/elementary.hpp"
#include "poisson/operator/varying/galerkin.hpp"

namespace twinkern::jobs::poisson {
namespace {

constexpr Index coarsest_points = 160;

struct OwnedStencil {
  Stencil stencil;
  std::vector<Scratch<float>> arrays;

  /// With the links for which `wanted(offset)` is true.
  template <class Wanted>
  OwnedStencil(Executor& executor, const Lattice& lattice, const Wanted& wanted)
      : stencil{lattice, {}, {}, {}} {
    const auto array = [&] { return arrays.emplace_back(executor.scratch<float>(lattice.size())).get(); };
    for (int number = 0; number < Offset::count; ++number)
      stencil.links[number] = wanted(Offset::of(number)) ? array() : nullptr;
    stencil.sink = array();
    stencil.inverse = array();
  }
};

GeneralStencil as_general(const Stencil& stencil, bool has_plain_rows) {
  GeneralStencil general{.lattice = stencil.lattice, .sink = {stencil.sink}};
  general.lattice.has_plain_rows = has_plain_rows;
  for (int axis = 0; axis < 3; ++axis) general.links[axis] = {stencil.links[Offset::toward(axis).number()]};
  return general;
}

struct Plan {
  std::vector<int> axes;
  double least_eigenvalue = 1;  ///< Of the errors that the next level cannot show.
};

/// Leaves the extents and the couplings of the next level.
Plan plan_level(GridAxes& axes, int rank) {
  const auto strength = [](const GridAxis& axis) { return axis.n > 1 ? axis.coupling : 0; };
  const GridAxes start = axes;
  const double total = strength(axes[0]) + strength(axes[1]) + strength(axes[2]);
  Plan plan;
  double turns[3] = {0.5, 0.5, 0.5};
  while (std::ssize(plan.axes) < rank && lattice_of(axes).points() > coarsest_points) {
    int axis = 2;
    for (int other = 1; other >= 0; --other)
      axis = strength(axes[other]) > strength(axes[axis]) ? other : axis;
    turns[axis] /= 2;
    const double eigenvalue = strength(start[axis]) / total * (1 - cosine_of_turns(turns[axis]));
    if (eigenvalue < 0.05) break;
    plan.least_eigenvalue = min(plan.least_eigenvalue, eigenvalue);
    plan.axes.push_back(axis);
    axes[axis].n = (axes[axis].n + 1) / 2;
    axes[axis].coupling /= 4;
  }
  return plan;
}

/// With `volumes`, of the equations before they were made symmetric.
std::vector<double> invert(Executor& executor, const Stencil& on_device, const GridAxes* volumes) {
  const Lattice& lattice = on_device.lattice;
  Stencil stencil = on_device;
  std::vector<std::vector<float>> arrays;
  const auto download = [&](float*& array) {
    if (array == nullptr) return;
    array = arrays.emplace_back(executor.download_all<float>({array, {lattice.size()}, executor.memory()}))
                .data();
  };
  for (float*& links : stencil.links) download(links);
  download(stencil.sink);
  DenseEquations network(lattice);
  for_each_site(lattice, [&](const Site& site) {
    double volume = 1;
    for (int axis = 0; volumes != nullptr && axis < 3; ++axis)
      volume *= (*volumes)[axis].at(site.i[axis]).volume;
    network.sink(site, stencil.sink[site.at] / volume);
    for_each_link(stencil, site, [&](const Offset& offset, double link) {
      network.link(site, offset.from(site), link / volume);
    });
  });
  return std::move(network).inverse(executor);
}

}  // namespace

Hierarchy::Hierarchy(Executor& executor, const RegularOperator& problem) {
  // A stencil reaches diagonally once one of the two axes has been halved. The cycle expects all the links.
  bool halved[3] = {};
  bool whole = false;
  const auto wanted = [&](const Offset& offset) {
    int across = 0;
    for (int axis = 0; axis < 3; ++axis) across += offset.by[axis] != 0 && !halved[axis] ? 1 : 0;
    return (problem.rank() == 3 || offset.by[1] == 0) && (whole || across <= 1);
  };
  OwnedStencil fine(executor, problem.lattice(), wanted);
  const Index points = problem.lattice().points();
  if (points > coarsest_points && points <= most_stored_points) {
    finest = as_general(fine.stencil, !problem.axes()[2].periodic);
    for (const Scratch<float>& array : fine.arrays) {
      if (array.get() != fine.stencil.inverse) clear_padding(executor, kept_.emplace_back(array).get());
    }
  }
  map(executor, problem.lattice().box(), StoreFinest{problem.equations(), fine.stencil});
  map(executor, problem.lattice().box(), InvertDiagonal{fine.stencil});
  levels.push_back({{problem.lattice()}});

  for (GridAxes axes = problem.axes(); lattice_of(axes).points() > coarsest_points;) {
    const Plan plan = plan_level(axes, problem.rank());
    levels.back().weights = chebyshev_weights(
        static_cast<int>(std::ceil(2.1 / square_root(plan.least_eigenvalue))), 0.4 * plan.least_eigenvalue);
    for (const int axis : plan.axes) {
      const Lattice& from = fine.stencil.lattice;
      const Halving halving = Halving::of(from.n[axis], axes[axis].periodic);
      const auto extent = [&](int i) { return i == axis ? halving.coarse : from.n[i]; };
      const Lattice to = Lattice::of(extent(0), extent(1), extent(2));
      const Interpolation& step = levels.back().down.emplace_back(
          Interpolation{from, to, axis, halving, keep(executor, to), keep(executor, to)});
      map(executor, to.box(), FindShares{fine.stencil, step});
      halved[axis] = true;
      whole = whole || levels.back().down.size() == plan.axes.size();
      OwnedStencil coarse(executor, to, wanted);
      map(executor, to.box(), GalerkinProduct{fine.stencil, coarse.stencil, step});
      map(executor, to.box(), InvertDiagonal{coarse.stencil});
      fine = std::move(coarse);
    }
    levels.push_back({fine.stencil});
    kept_.insert(kept_.end(), fine.arrays.begin(), fine.arrays.end());
  }
  inverse = executor.upload(invert(executor, fine.stencil, levels.size() == 1 ? &problem.axes() : nullptr));
  for (VaryingLevel& level : levels) {
    const Lattice& lattice = level.stencil.lattice;
    level.source = keep(executor, lattice);
    level.correction = {keep(executor, lattice), keep(executor, lattice)};
  }
  for (float* values : {levels[0].correction.current, levels[0].correction.spare})
    clear_padding(executor, values);
}

/// Of an array on the finest lattice, where the CPU reads it.
void Hierarchy::clear_padding(Executor& executor, float* values) const {
  if (finest && !executor.on_gpu()) executor.fill_bytes(values, finest->lattice.size(), 0);
}

float* Hierarchy::keep(Executor& executor, const Lattice& lattice) {
  return kept_.emplace_back(executor.scratch<float>(lattice.size())).get();
}

}  // namespace twinkern::jobs::poisson
