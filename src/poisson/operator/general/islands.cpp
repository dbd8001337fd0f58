#include "poisson/operator/general/islands.hpp"

#include <numeric>

namespace twinkern::jobs::poisson {
namespace {

constexpr std::int32_t longest_stretch = 1024;
constexpr std::uint8_t has_sink = 8, is_linked = 16;

/// For each place, the lowest that it is linked to, directly or not. Marks the places that have any link.
std::vector<std::int32_t> find_roots(Executor& executor, const Lattice& lattice,
                                     std::vector<std::uint8_t>& marks) {
  std::vector<std::int32_t> roots(marks.size());
  std::iota(roots.begin(), roots.end(), 0);
  const auto find = [&](std::int32_t at) {
    while (roots[at] != at) at = roots[at] = roots[roots[at]];
    return at;
  };
  for (Index line = 0; line < lattice.n[0] * lattice.n[1]; ++line) {
    if (line % 256 == 0) executor.report(0);
    for (Index x = 0; x < lattice.n[2]; ++x) {
      if ((marks[line * lattice.pitch + x] & 7) == 0) continue;
      const Site site = lattice.site(line / lattice.n[1], line % lattice.n[1], x);
      for (int axis = 0; axis < 3; ++axis) {
        if ((marks[site.at] >> axis & 1) == 0) continue;
        const Index next = site.at + site.high[axis];
        marks[site.at] |= is_linked;
        marks[next] |= is_linked;
        const std::int32_t ours = find(static_cast<std::int32_t>(site.at));
        const std::int32_t theirs = find(static_cast<std::int32_t>(next));
        roots[max(ours, theirs)] = min(ours, theirs);
      }
    }
  }
  for (std::int32_t& root : roots) root = roots[root];
  return roots;
}

}  // namespace

Islands::Islands(Executor& executor, const GeneralStencil& stencil) {
  const Index size = stencil.lattice.size();
  const auto on_device = executor.scratch<std::uint8_t>(size);
  map(executor, {1, 1, size}, MarkLinks{stencil, on_device.get()});
  std::vector<std::uint8_t> marks = executor.download(on_device.get(), size);
  const std::vector<std::int32_t> roots = find_roots(executor, stencil.lattice, marks);
  for (Index at = 0; at < size; ++at) marks[roots[at]] |= marks[at] & has_sink;
  const auto is_member = [&](Index at) { return (marks[roots[at]] & (has_sink | is_linked)) == is_linked; };

  // A counting sort by root: `places` holds each island's size, and then where its next member goes.
  std::vector<std::int32_t> places(size);
  for (Index at = 0; at < size; ++at) places[roots[at]] += is_member(at) ? 1 : 0;
  std::vector<Stretch> cut;
  std::vector<std::int32_t> firsts;
  for (std::int32_t& place : places) {
    if (place == 0) continue;
    const auto begin = static_cast<std::int32_t>(member_count);
    const std::int32_t end = begin + std::exchange(place, begin);
    firsts.push_back(static_cast<std::int32_t>(cut.size()));
    for (Index first = begin; first < end; first += longest_stretch) {
      cut.push_back({static_cast<std::int32_t>(first),
                     static_cast<std::int32_t>(min<Index>(first + longest_stretch, end)),
                     static_cast<std::int32_t>(count)});
    }
    member_count = end;
    ++count;
  }
  if (count == 0) return;
  firsts.push_back(static_cast<std::int32_t>(cut.size()));
  std::vector<std::int32_t> sorted(member_count);
  for (Index at = 0; at < size; ++at) {
    if (is_member(at)) sorted[places[roots[at]]++] = static_cast<std::int32_t>(at);
  }
  stretch_count = std::ssize(cut);
  members = executor.upload(sorted);
  first_stretch = executor.upload(firsts);
  stretches = executor.upload(cut);
}

/// A second subtraction removes the rounding error of the first.
double Islands::remove_means(Executor& executor, const GeneralStencil& stencil, const Volumes& volumes,
                             double* values, bool are_integrals) const {
  if (count == 0) return 0;
  const auto of_islands = executor.scratch<IslandSums>(count);
  const auto of_stretches = executor.scratch<IslandSums>(stretch_count);
  executor.fill_bytes(of_islands.get(), count, 0);
  const auto shift = [&] {
    map(executor, {1, 1, stretch_count},
        ShiftStretch{stencil.lattice, volumes, stencil.inflow, members.get(), stretches.get(),
                     of_islands.get(), are_integrals, values, of_stretches.get()});
  };
  const auto shift_and_sum = [&] {
    shift();
    return find_maxima(executor, {1, 1, count},
                       SumIslands{first_stretch.get(), of_stretches.get(), of_islands.get()});
  };
  const auto excess = bit_cast<double>(shift_and_sum().keys[0]);
  shift_and_sum();
  shift();
  return excess;
}

double Islands::balance(Executor& executor, const GeneralStencil& stencil, const Volumes& volumes,
                        double* source) const {
  return remove_means(executor, stencil, volumes, source, true);
}

void Islands::centre(Executor& executor, const GeneralStencil& stencil, const Volumes& volumes,
                     double* u) const {
  remove_means(executor, stencil, volumes, u, false);
}

}  // namespace twinkern::jobs::poisson
