/// Passes over the sites of a lattice, written once for both devices. A pass has
///
///   value operator()(const Site&) const      reads, and writes nothing
///   void store(const Site&, value) const     writes what no other site reads
///
/// so the GPU can have the loads of several sites in flight. gpu/ instantiates gpu::visit for it. It may
/// declare
///
///   static constexpr int sums = K            it returns a Summed<.., K>, whose terms Totals adds up
///   static constexpr int rank = R            of the grids that it is for
///   static constexpr bool heavy = true       it is too long to vectorise or to interleave
///   static constexpr bool repeatable = true  it reads nothing that it writes, so a site may be visited twice
///   static constexpr int margin = rim        more than one point at each end of an axis is unusual
///
/// Terms are added along z in runs of 16, in sequence, and the runs then in the order of
/// reduce/ordered_sum.hpp.
#pragma once

#include <algorithm>

#include "exec/map.hpp"
#include "poisson/grid/lattice.hpp"
#include "reduce/ordered_sum.hpp"

namespace twinkern::jobs::poisson {

constexpr Index run_length = 16;
constexpr int most_sums = 5;

template <class Value, int Count>
struct Summed {
  Value value;
  double terms[Count];
};

template <class Pass>
concept Summing = requires {
  Pass::sums;
};

template <class Pass>
concept Heavy = requires {
  Pass::heavy;
};

template <class Pass>
concept Repeatable = requires {
  Pass::repeatable;
};

template <class Pass>
TWINKERN_SHARED constexpr int margin_of() {
  if constexpr (requires { Pass::margin; }) return Pass::margin;
  return 1;
}

TWINKERN_SHARED Index count_runs(const Lattice& lattice) {
  return ceil_div(lattice.n[0], run_length) * lattice.n[1] * lattice.n[2];
}

template <class Pass>
void visit_on_gpu(Executor& executor, const Lattice& lattice, const Pass& pass, double* partials);

template <class Pass>
TWINKERN_SHARED void visit_site(const Pass& pass, const Site& site, double* partial, Index runs,
                                bool is_new = true) {
  const auto found = pass(site);
  if constexpr (Summing<Pass>) {
    pass.store(site, found.value);
    TWINKERN_UNROLL
    for (int k = 0; k < Pass::sums; ++k) partial[k * runs] += is_new ? found.terms[k] : 0;
  } else {
    pass.store(site, found);
  }
}

template <class Pass>
TWINKERN_SHARED void visit_line(const Pass& pass, const Lattice& lattice, Index z, Index y, Index first,
                                Index last, double* partials) {
  const Index runs = count_runs(lattice);
  const Index run = (z / run_length * lattice.n[1] + y) * lattice.n[2];
  const auto partial = [&](Index x) TWINKERN_INLINED { return Summing<Pass> ? partials + run + x : nullptr; };
  // The first and the last row have no memory beside them.
  const Index row = z * lattice.n[1] + y;
  const Index edge =
      lattice.has_plain_rows && row > 0 && row + 1 < lattice.n[0] * lattice.n[1] ? 0 : margin_of<Pass>();
  const Index inner_first = min<Index>(max<Index>(first, edge), last);
  const Index inner_last = Heavy<Pass> ? inner_first : max(min(last, lattice.n[2] - edge), inner_first);
  if constexpr (!Heavy<Pass>) {
    const Site line = lattice.site(z, y, 0);
    // What is left after whole vectors is done by one more, which overlaps them.
    const Index count = inner_last - inner_first;
    const Index vector = !Repeatable<Pass> || count < 8 ? 1 : count < 16 ? 8 : 16;
    for (Index done = inner_first; done < inner_last;) {
      const Index begin = min(done, inner_last - vector);
      const Index end = begin + ((inner_last - begin) & -vector);
      const auto inner = [&](Index x) TWINKERN_INLINED {
        visit_site(pass, line.inwards(2, x, 1), partial(x), runs, !Repeatable<Pass> || x >= done);
      };
      TWINKERN_SIMD
      for (Index x = begin; x < end; ++x) inner(x);
      done = end;
    }
  }
  for (Index x = first == inner_first ? inner_last : first; x < last;
       x = x + 1 == inner_first ? inner_last : x + 1)
    visit_site(pass, lattice.site(z, y, x), partial(x), runs);
}

/// A task takes some columns through one run.
template <class Pass>
void visit_on_cpu(Executor& executor, const Lattice& shared_lattice, const Pass& shared_pass,
                  double* partials) {
  const Box plane{1, shared_lattice.n[1], shared_lattice.n[2]};
  const Index runs = count_runs(shared_lattice);
  const Index pieces = ceil_div(plane.size(), std::clamp<Index>(runs / (4 * executor.threads()), 1024, 8192));
  const Index width = ceil_div(plane.size(), pieces);
  const Index tasks = pieces * ceil_div(shared_lattice.n[0], run_length);
  parallel_for(executor, tasks, ceil_div(1024, width), [&](Index first_task, Index last_task) {
    cpu::with_instruction_set(executor.instruction_set(), [&]() TWINKERN_INLINED {
      const Pass pass = shared_pass;  // Copies, which no store can alias.
      const Lattice lattice = shared_lattice;
      for (Index task = first_task; task < last_task; ++task) {
        const Index run = task / pieces;
        const Index begin = min(task % pieces * width, plane.size());
        const Index end = min(begin + width, plane.size());
        if constexpr (Summing<Pass>) {
          for (int k = 0; k < Pass::sums; ++k)
            std::fill_n(partials + k * runs + run * plane.size() + begin, end - begin, 0.0);
        }
        for (Index z = run * run_length; z < min((run + 1) * run_length, lattice.n[0]); ++z) {
          cpu::for_each_line(plane, begin, end,
                             [&](Index, Index y, Index first, Index last) TWINKERN_INLINED {
                               visit_line(pass, lattice, z, y, first, last, partials);
                             });
        }
      }
    });
  });
}

template <class Pass>
void visit(Executor& executor, const Lattice& lattice, const Pass& pass, double* partials = nullptr) {
  on_device(
      executor, [&](auto& e) { visit_on_cpu(e, lattice, pass, partials); },
      [&](auto& e) { visit_on_gpu(e, lattice, pass, partials); });
}

/// An operation in the sense of reduce/ordered_sum.hpp.
struct SumOfRuns {
  using Element = double;
  using Sum = double;
  using Row = char;

  const double* data;
  RowStrides strides;
  double* totals;

  static TWINKERN_SHARED Row row(Index /*outer*/, Index /*inner*/) { return {}; }
  static TWINKERN_SHARED Ramp weights(Index /*outer*/, Index /*i*/) { return {}; }
  static TWINKERN_SHARED Sum zero() { return 0; }
  static TWINKERN_SHARED Sum merge(Sum a, Sum b) { return a + b; }
  static TWINKERN_SHARED Sum add(Sum sum, double x, Row /*row*/, double /*weight*/) { return sum + x; }
  TWINKERN_SHARED void finish(Index /*outer*/, Index inner, Row /*row*/, Sum total) const {
    totals[inner] = total + 0.0;
  }
};

/// Adds up the terms of passes over one lattice.
class Totals {
 public:
  using Sums = std::array<double, most_sums>;

  Totals(Executor& executor, const Lattice& lattice, int sums);

  /// Waits for the device.
  template <class Pass>
  Sums of(Executor& executor, const Pass& pass) const {
    leaving(executor, pass);
    return read(executor);
  }

  /// The sums stay on the device, until the next pass.
  template <class Pass>
  const double* leaving(Executor& executor, const Pass& pass) const {
    ignoring(executor, pass);
    return add_up(executor, Pass::sums);
  }

  /// A place on the device for a number that comes to the host with the next sums, and so costs no wait.
  double* note() const { return totals_.get() + most_sums; }
  double noted() const { return noted_; }

  template <class Pass>
  void ignoring(Executor& executor, const Pass& pass) const {
    visit(executor, lattice_, pass, partials_.get());
  }

  /// For a pass that sums two sets of squares: the ratio of the norms, or infinity unless it is `wanted`.
  template <class Pass>
  double ratio(Executor& executor, const Pass& pass, bool wanted) const {
    if (!wanted) {
      ignoring(executor, pass);
      return infinity;
    }
    const Sums sums = of(executor, pass);
    return square_root(sums[0] / sums[1]);
  }

  /// Between passes, `lend` offers the partial sums' memory as scratch. This makes room for so many floats.
  void reserve(Executor& executor, Index floats);
  float* lend() const { return reinterpret_cast<float*>(partials_.get()); }

 private:
  const double* add_up(Executor& executor, int sums) const;
  Sums read(Executor& executor) const;

  Lattice lattice_;
  Index capacity_;
  Scratch<double> partials_;
  Scratch<double> totals_;
  mutable double noted_ = 0;
};

}  // namespace twinkern::jobs::poisson
