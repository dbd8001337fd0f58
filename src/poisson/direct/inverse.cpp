#include "poisson/direct/inverse.hpp"

#include "poisson/direct/modes.hpp"

namespace twinkern::jobs::poisson {
namespace {

constexpr Index cache_line = 8;

/// Pads a row to whole cache lines where that wastes little. It avoids multiples of 64, at which rows would
/// compete for one set of the cache.
Index padded(Index count) {
  const Index whole = round_up(count, cache_line);
  return 4 * whole > 5 * count ? count : whole % 64 == 0 ? whole + cache_line : whole;
}

}  // namespace

SeparableInverse::SeparableInverse(Executor& executor, const Separation& problem)
    : problem_(problem),
      planes_(line_axis().count),
      middle_modes_(count_modes(middle_axis())),
      pitch_(padded(count_modes(problem.axes[2]))),
      plane_stride_(padded(modes())),
      on_gpu_(executor.on_gpu()) {
  executor.require((problem.convolves ? 10 : 8) * static_cast<double>(work_size()));
  std::vector<ChainNode> nodes;
  for (const SeparateAxis& axis : problem.axes)
    nodes.insert(nodes.end(), axis.nodes.begin(), axis.nodes.end());
  nodes_ = executor.upload(nodes);
  of_rows_ = plan_basis(executor, problem.axes[2], pitch_);
  if (middle_modes_ > 1) of_middle_ = plan_basis(executor, middle_axis(), middle_modes_);
  if (problem.convolves) {
    of_lines_ =
        plan_basis(executor, line_axis(), count_modes(line_axis()), PlannedTransform::Use::in_convolution);
    green_ = find_greens_function(executor, problem);
  } else {
    tabulate_modes(executor);
  }
}

void SeparableInverse::tabulate_modes(Executor& executor) {
  std::vector<double> of_axes = eigenvalues_of(problem_.axes[2]);
  of_axes.resize(pitch_, 1);
  const std::vector<double> of_middle = eigenvalues_of(middle_axis());
  of_axes.insert(of_axes.end(), of_middle.begin(), of_middle.end());
  const Scratch<double> staged = executor.upload(of_axes);
  mode_tables_ = executor.scratch<double>(3 * modes());
  TabulateModes pass{staged.get() + pitch_, staged.get(), pitch_, problem_.screening, {}, mode_tables_.get()};
  for (int side = 0; side < 2; ++side) {
    const AxisEnd& end = line_axis().ends[side];
    const double width = line_axis().chain()[side * (planes_ - 1)].width;
    // A balanced source sends nothing through the sink of a floating problem, which fixes the free constant.
    const double of_constant = end.open                         ? admittance_beyond(end, {}).re
                               : problem_.floating && side == 0 ? 1 / width
                                                                : 0;
    pass.ends[side] = {end.open, width, of_constant, mode_tables_.get() + (1 + side) * modes()};
  }
  map(executor, {1, middle_modes_, pitch_}, pass);
}

Chain SeparableInverse::chain(int axis) const {
  Chain chain = problem_.axes[axis].chain();
  chain.nodes = nodes_.get();
  for (int before = 0; before < axis; ++before) chain.nodes += problem_.axes[before].nodes.size();
  return chain;
}

Index SeparableInverse::rings_size() const {
  Index nodes = 0;
  Index count = planes_;
  if (problem_.convolves || (on_gpu_ && count <= longest_whole_ring)) return 0;
  // The GPU keeps the first of the shorter rings in shared memory.
  if (on_gpu_) count = ceil_div(count, segment_length);
  while (count > segment_length) nodes += count = ceil_div(count, segment_length);
  return nodes * ReducedRing::parts * plane_stride_;
}

Strided SeparableInverse::rows(double* work) const {
  return {work, DType::float64, grid_size(),
          problem_.line_axis == 0 ? Box{plane_stride_, pitch_, 1} : Box{pitch_, plane_stride_, 1}};
}

ConstantMode SeparableInverse::constant_mode(Index items, double* work) const {
  return {chain(problem_.line_axis), line_axis().length, work, plane_stride_, grid_size(),
          work + items * grid_size()};
}

void SeparableInverse::transform_middle(Executor& executor, Index items, double* work,
                                        const PlannedTransform& planned) const {
  if (middle_modes_ == 1) return;
  const Strided columns{work, DType::float64, grid_size(), {plane_stride_, 1, pitch_}};
  planned.run(executor, {items, planes_ * pitch_, pitch_, columns, columns});
}

void SeparableInverse::forward(Executor& executor, LinePass pass, double* work) const {
  pass.lines = lines();
  pass.inner_lines = problem_.axes[1].count;
  pass.to = rows(work);
  of_rows_.forward.run(executor, pass);
  transform_middle(executor, pass.items, work, of_middle_.forward);
}

void SeparableInverse::backward(Executor& executor, LinePass pass, double* work) const {
  transform_middle(executor, pass.items, work, of_middle_.inverse);
  pass.lines = lines();
  pass.inner_lines = problem_.axes[1].count;
  pass.from = rows(work);
  of_rows_.inverse.run(executor, pass);
}

/// `free` is memory for the shorter rings.
template <class Ring>
void SeparableInverse::solve_ring_on_cpu(Executor& executor, Index items, const Ring& ring,
                                         double* free) const {
  const Box box{items, ceil_div(ring.count, segment_length), modes()};
  ReducedRing reduced;
  if (box.y > 1) {
    reduced = {box.y, free, plane_stride_};
    map_columns_on_cpu(executor, box, Condense<Ring>{ring, reduced});
    solve_ring_on_cpu(executor, items, reduced, reduced.end(items));
  }
  map_columns_on_cpu(executor, box, Substitute<Ring>{ring, reduced});
}

/// The shorter rings follow this one in memory.
template <class Ring>
void SeparableInverse::solve_ring_on_gpu(Executor& executor, Index items, const Ring& ring) const {
  if (ring.count <= longest_short_ring) return solve_short_ring_on_gpu(executor, items, modes(), ring);
  const Box box{items, ceil_div(ring.count, segment_length), modes()};
  const Ring reduced{box.y, ring.end(items), plane_stride_};
  map_columns(executor, box, Condense<Ring>{ring, reduced});
  solve_ring_on_gpu(executor, items, reduced);
  map_columns(executor, box, Substitute<Ring>{ring, reduced});
}

void SeparableInverse::solve_modes(Executor& executor, Index items, double* work) const {
  if (problem_.convolves) {
    const Strided lines{work, DType::float64, grid_size(), {pitch_, 1, plane_stride_}};
    return of_lines_.forward.convolve(executor,
                                      {.items = items,
                                       .lines = modes(),
                                       .inner_lines = pitch_,
                                       .from = lines,
                                       .to = lines,
                                       .spectrum = green_.spectrum},
                                      of_lines_.inverse);
  }
  const double* tables = mode_tables_.get();
  const GridRing ring{chain(problem_.line_axis),
                      planes_,
                      tables,
                      {tables + modes(), tables + 2 * modes()},
                      work,
                      plane_stride_,
                      grid_size()};
  double* free = work + items * grid_size();
  on_device(
      executor, [&](auto& e) { solve_ring_on_cpu(e, items, ring, free); },
      [&](auto& e) {
        if (planes_ <= longest_whole_ring) return sweep_on_gpu(e, Sweep::whole, items, modes(), ring, {});
        const ReducedRing reduced{ceil_div(planes_, segment_length * segment_length), free, plane_stride_};
        sweep_on_gpu(e, Sweep::condense, items, modes(), ring, reduced);
        solve_ring_on_gpu(e, items, reduced);
        sweep_on_gpu(e, Sweep::substitute, items, modes(), ring, reduced);
      });
}

}  // namespace twinkern::jobs::poisson
