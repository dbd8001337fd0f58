#include "poisson/direct/in_place_blocks.hpp"

#include <climits>
#include <span>

#include "poisson/direct/large_step.hpp"

namespace twinkern::jobs::poisson {
namespace {

constexpr Index warp_size = 32;

/// What a block must have, or would like, for a transform's large radices.
struct Needs {
  Index team = 1, threads = warp_size, pairs = 1;
  Index butterflies = 0;  ///< Of the last such step.
};

Needs needs_of(const InPlaceTransform& transform) {
  Needs needs;
  for (const InPlaceStep& step : std::span(transform.steps, transform.step_count)) {
    if (is_small_radix(step.radix)) continue;
    needs.butterflies = step.butterflies.value;
    needs.team = max<Index>(needs.team, threads_per_butterfly(step.radix));
    needs.threads = max(needs.threads, warp_size * rotations_per_row(step.radix) / outputs_per_tile);
    needs.pairs =
        max(needs.pairs, power_of_two_above(ceil_div(2 * columns_per_tile, step.butterflies.value)));
  }
  return needs;
}

int log2_of(Index power_of_two) { return std::countr_zero(static_cast<std::uint64_t>(power_of_two)); }

}  // namespace

std::optional<InPlaceBlocks> plan_blocks(Executor& executor, const LinePass& pass,
                                         const InPlaceTransform& transform) {
  const bool is_readable = pass.from.dtype == DType::float64 || pass.from.dtype == DType::float32;
  const bool fits_int =
      max(abs(pass.from.strides.x), abs(pass.to.strides.x)) <= INT_MAX / Index{sizeof(double)} &&
      pass.items * pass.groups() * lines_per_group < 1 << 30;
  if (transform.step_count == 0 || !is_readable || !fits_int) return {};
  const Index slots =
      round_up(transform.size + (pass.totals != nullptr ? pass.transform.chunks : 0), slots_per_access);
  const Index all_pairs = pass.groups() * pairs_per_group;
  const Divisor inner_lines(static_cast<int>(pass.inner_lines));
  if (!executor.on_gpu()) {
    if (executor.instruction_set() != InstructionSet::portable) return {};
    return InPlaceBlocks{0, 0, 1, static_cast<int>(slots), Divisor(static_cast<int>(all_pairs)), inner_lines};
  }

  const gpu::DeviceProperties& device = executor.gpu().properties();
  const Index fit = device.shared_bytes / ((slots + slots_per_access) * Index{sizeof(Slot)});
  if (fit == 0) return {};
  const Needs needs = needs_of(transform);
  const Index butterflies = power_of_two_above(ceil_div(transform.length, greatest_small_radix));

  // Columns want several lines in a block, to be read in whole sectors. But blocks hide each other's waits.
  const int columns = (pass.from.strides.x != 1 ? 1 : 0) + (pass.to.strides.x != 1 ? 1 : 0);
  const Index wanted = max<Index>(needs.pairs, columns > 0 ? pairs_per_group : 1);
  Index pairs = power_of_two_below(min(wanted, max(fit / 2, min<Index>(fit, columns > 0 ? 4 : 1))));
  while (pairs * max(butterflies, needs.team) < 2 * warp_size && 2 * pairs <= fit) pairs *= 2;
  while (pairs * needs.team > most_in_place_threads / 2) pairs /= 2;
  const Index run = min(columns == 2   ? 1
                        : columns == 1 ? 4
                        : pairs == 1   ? warp_size
                                       : Index{slots_per_access},
                        butterflies);

  // The blocks on a multiprocessor share the threads that its registers can hold.
  const Index per_item = ceil_div(all_pairs, pairs);
  const Index resident =
      power_of_two_below(min(fit / pairs, ceil_div(pass.items * per_item, device.multiprocessors)));
  const Index team = power_of_two_above(std::max({min(butterflies, most_in_place_threads / resident / pairs),
                                                  needs.team, ceil_div(needs.threads, pairs), run}));
  if (team * pairs > most_in_place_threads) return {};

  // Threads that reach shared memory together are then in different banks.
  const Index offset = needs.butterflies == 0   ? max(slots_per_access / pairs, run)
                       : run < slots_per_access ? 1
                                                : needs.butterflies;
  const Index pitch = slots + offset % slots_per_access;
  // Elsewhere it is a few percent slower on an H100.
  const bool prefetches = pass.totals != nullptr || (transform.reads_directly && needs.team == 1);
  return InPlaceBlocks{log2_of(pairs),
                       log2_of(run),
                       static_cast<int>(team),
                       static_cast<int>(pitch),
                       Divisor(static_cast<int>(per_item)),
                       inner_lines,
                       prefetches};
}

}  // namespace twinkern::jobs::poisson
