#include "entropy/directions.hpp"
#include "entropy/equal_bins.hpp"
#include "entropy/information.hpp"
#include "entropy/labels.hpp"
#include "exec/map.cuh"

namespace twinkern::gpu {

using namespace jobs::entropy;

template void map(Executor&, const Box&, const Census&);
template void map(Executor&, const Box&, const SettleEqualBins&);
template void map(Executor&, const Box&, const WriteBins&);
template void map(Executor&, const Box&, const ListPatterns&);
template void map(Executor&, const Box&, const MarkPatterns&);
template void map(Executor&, const Box&, const NumberPatterns&);
template void map(Executor&, const Box&, const Tabulate&);
template void map(Executor&, const Box&, const LabelPass&);
template void map(Executor&, const Box&, const NumberPass&);
template void map(Executor&, const Box&, const TablePass&);
template void map(Executor&, const Box&, const DirectionPass&);

}  // namespace twinkern::gpu
