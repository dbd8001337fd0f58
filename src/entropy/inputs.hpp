/// What all the measures ask of their inputs.
#pragma once

#include <functional>

#include "entropy/bins.hpp"

namespace twinkern::jobs::entropy {

/// The first input, the second if there is one, and the mask if there is one, each with its name in messages.
using Inputs = std::vector<std::pair<const char*, const ConstArrayView*>>;

/// Real arrays of one shape. `b` is null if there is one input.
Inputs checked_inputs(const char* operation, const ConstArrayView& a, const ConstArrayView* b,
                      const std::optional<ConstArrayView>& mask);
/// Also checks the bins and the base.
Inputs checked_inputs(const char* operation, const ConstArrayView& a, const ConstArrayView* b,
                      const EntropyOptions& options);
void check_base(const char* operation, double base);

/// Their bytes. Refuses one that has no data.
double bytes_of(const char* operation, const Inputs& inputs);

/// Whether a measure is of what two inputs share, which many bins would overstate.
inline bool compares(Measure measure) { return measure != Measure::entropy && measure != Measure::joint; }

/// Calls `f` with the same piece of each array, on the executor's device. Arrays without data stay so.
void for_each_piece(Executor& executor, const std::vector<ConstArrayView>& arrays, Index most_points,
                    const std::function<void(const std::vector<ConstArrayView>&)>& f);

}  // namespace twinkern::jobs::entropy
