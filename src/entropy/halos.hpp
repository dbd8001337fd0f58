#pragma once

#include "entropy/window.hpp"
#include "exec/pipeline.hpp"

namespace twinkern::jobs::entropy {

/// Takes images through the device in pieces, each with the halo that its windows reach into. `map` gets a
/// piece of each input and writes that piece's whole map, with the image's border, of which the core is kept.
void map_with_halos(Executor& executor, const std::vector<ConstArrayView>& inputs, const ArrayView& out,
                    const Neighbourhood& window, Border border,
                    const std::function<void(const std::vector<ArrayView>&, const ArrayView&)>& map);

}  // namespace twinkern::jobs::entropy
