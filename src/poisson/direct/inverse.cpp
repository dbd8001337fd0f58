#include "poisson/direct/inverse.hpp"

namespace twinkern::jobs::poisson {
namespace {

constexpr Index cache_line = 8;

/// Whole cache lines where that wastes little, but no multiple of a large power of two, whose rows would
/// compete for one set of the cache.
Index padded(Index count) {
  const Index whole = round_up(count, cache_line);
  return 4 * whole > 5 * count ? count : whole % 64 == 0 ? whole + cache_line : whole;
}

/// Of an endless chain past an open face, whose spacing is `width`, for a mode with this eigenvalue.
double ladder_conductance(double eigenvalue, double width) {
  const double half = eigenvalue * width / 2;
  return eigenvalue / (half + square_root(fma(half, half, eigenvalue)));
}

}  // namespace

SeparableInverse::SeparableInverse(Executor& executor, const Separation& problem)
    : problem_(problem),
      planes_(line_axis().count),
      middle_modes_(count_modes(middle_axis())),
      pitch_(padded(count_modes(problem.axes[2]))),
      plane_stride_(padded(modes())) {
  executor.require((problem.convolves ? 10 : 8) * static_cast<double>(work_size()));
  for (int axis = 0; axis < 3; ++axis) nodes_[axis] = executor.upload(problem.axes[axis].nodes);
  of_rows_ = plan_basis(executor, problem.axes[2], pitch_);
  if (middle_modes_ > 1) of_middle_ = plan_basis(executor, middle_axis(), middle_modes_);
  if (problem.convolves) {
    of_lines_ = plan_basis(executor, line_axis(), count_modes(line_axis()));
    green_ = find_greens_function(executor, problem);
  } else {
    tabulate_modes(executor);
  }
}

void SeparableInverse::tabulate_modes(Executor& executor) {
  const std::vector<double> of_middle = eigenvalues_of(middle_axis());
  std::vector<double> of_rows = eigenvalues_of(problem_.axes[2]);
  of_rows.resize(pitch_, 1);
  std::vector<double> eigenvalues;
  eigenvalues.reserve(modes());
  for (const double across : of_middle) {
    for (const double along : of_rows) eigenvalues.push_back(problem_.screening + across + along);
  }
  eigenvalues_ = executor.upload(eigenvalues);

  for (int side = 0; side < 2; ++side) {
    std::vector<double> sinks(modes());
    const double width = line_axis().chain()[side * (planes_ - 1)].width;
    for (Index mode = 0; line_axis().ends[side].open && mode < modes(); ++mode)
      sinks[mode] = eigenvalues[mode] == 0 ? admittance_beyond(line_axis().ends[side], {}).re
                                           : ladder_conductance(eigenvalues[mode], width);
    // A balanced source sends nothing through this sink, which fixes the free constant.
    if (problem_.floating && side == 0) sinks[0] = 1 / width;
    end_sinks_[side] = executor.upload(sinks);
  }
}

Chain SeparableInverse::chain(int axis) const {
  Chain chain = problem_.axes[axis].chain();
  chain.nodes = nodes_[axis].get();
  return chain;
}

Index SeparableInverse::rings_size() const {
  Index nodes = 0;
  for (Index count = planes_; !problem_.convolves && count > segment_length;)
    nodes += count = ceil_div(count, segment_length);
  return nodes * ReducedRing::parts * plane_stride_;
}

Strided SeparableInverse::rows(double* work) const {
  return {work, DType::float64, grid_size(),
          problem_.line_axis == 0 ? Box{plane_stride_, pitch_, 1} : Box{pitch_, plane_stride_, 1}};
}

ConstantMode SeparableInverse::constant_mode(double* work) const {
  return {chain(problem_.line_axis), line_axis().length, work, plane_stride_, grid_size()};
}

void SeparableInverse::transform_middle(Executor& executor, Index items, double* work,
                                        const PlannedTransform& planned) const {
  if (middle_modes_ == 1) return;
  const Strided columns{work, DType::float64, grid_size(), {plane_stride_, 1, pitch_}};
  run_lines(executor, {items, planes_ * pitch_, pitch_, columns, columns, planned.transform});
}

void SeparableInverse::forward(Executor& executor, LinePass pass, double* work) const {
  pass.lines = lines();
  pass.inner_lines = problem_.axes[1].count;
  pass.to = rows(work);
  pass.transform = of_rows_.forward.transform;
  run_lines(executor, pass);
  transform_middle(executor, pass.items, work, of_middle_.forward);
}

void SeparableInverse::backward(Executor& executor, LinePass pass, double* work) const {
  transform_middle(executor, pass.items, work, of_middle_.inverse);
  pass.lines = lines();
  pass.inner_lines = problem_.axes[1].count;
  pass.from = rows(work);
  pass.transform = of_rows_.inverse.transform;
  run_lines(executor, pass);
}

/// `free` is memory for the shorter rings.
template <class Ring>
void SeparableInverse::solve_ring(Executor& executor, Index items, const Ring& ring, double* free) const {
  const Box box{items, ceil_div(ring.count, segment_length), modes()};
  ReducedRing reduced;
  if (box.y > 1) {
    reduced = {box.y, free, plane_stride_};
    map_columns(executor, box, Condense<Ring>{ring, reduced});
    solve_ring(executor, items, reduced, free + items * box.y * ReducedRing::parts * plane_stride_);
  }
  map_columns(executor, box, Substitute<Ring>{ring, reduced});
}

void SeparableInverse::solve_modes(Executor& executor, Index items, double* work) const {
  if (problem_.convolves) {
    const Strided lines{work, DType::float64, grid_size(), {pitch_, 1, plane_stride_}};
    return run_lines(executor, {.items = items,
                                .lines = modes(),
                                .inner_lines = pitch_,
                                .from = lines,
                                .to = lines,
                                .transform = of_lines_.forward.transform,
                                .spectrum = green_.spectrum,
                                .inverse = of_lines_.inverse.transform});
  }
  const GridRing ring{chain(problem_.line_axis),
                      planes_,
                      eigenvalues_.get(),
                      {end_sinks_[0].get(), end_sinks_[1].get()},
                      work,
                      plane_stride_,
                      grid_size()};
  solve_ring(executor, items, ring, work + items * grid_size());
}

}  // namespace twinkern::jobs::poisson
