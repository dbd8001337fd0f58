#include "entropy/directions.hpp"

#include "base/errors.hpp"
#include "exec/destination.hpp"
#include "exec/pipeline.hpp"
#include "twinkern/entropy.hpp"

namespace twinkern {
namespace {

constexpr const char* operation = "direction_bins";

/// The nearest count of patches to `ideal` that is a quarter of a collar from the latitudes of the diagonals,
/// or else the farthest from them within a third of a collar. `collar` is in patches.
int clear_of_diagonals(double ideal, double collar, int patches) {
  const auto clearance = [&](int north) {
    const auto from = [&](double height) { return abs(north - 0.5 * (1 - height) * patches); };
    return min(min(from(square_root(0.5)), from(square_root(1.0 / 3))), collar / 4);
  };
  const int nearest = static_cast<int>(round_down(ideal + 0.5));
  int best = nearest;
  for (int by = 1; by < collar / 3 && clearance(best) < collar / 4; ++by) {
    for (const int north : {nearest - by, nearest + by})
      best = clearance(north) > clearance(best) ? north : best;
  }
  return best;
}

/// After Leopardi's zonal partition: a patch at each pole, and between them collars about as high as a patch
/// is wide. Their number is odd, so that the equator runs through the middle of one.
std::vector<int> sphere_zones(int patches) {
  if (patches <= 2) return patches == 1 ? std::vector{0, 1} : std::vector{0, 1, 2};
  const double cap = 2 * turns_of(square_root(patches - 1), 1);
  const double patch_width = square_root(4 * pi / patches) / (2 * pi);
  const int collars = 2 * static_cast<int>((0.5 - 2 * cap) / patch_width / 2) + 1;
  const auto north_of = [&](double collar) {
    return 0.5 * (1 - cosine_of_turns(cap + (0.5 - 2 * cap) * collar / collars)) * patches;
  };
  std::vector<int> starts = {0, 1};
  for (int collar = 1; 2 * collar < collars; ++collar)
    starts.push_back(
        clear_of_diagonals(north_of(collar), north_of(collar + 0.5) - north_of(collar - 0.5), patches));
  for (Index zone = std::ssize(starts) - 1; zone >= 0; --zone) starts.push_back(patches - starts[zone]);
  return starts;
}

void label_directions(Executor& executor, const ConstArrayView& vectors, const ArrayView& result,
                      Index bins) {
  const int last = vectors.rank() - 1;
  const int components = static_cast<int>(vectors.shape.back());
  const std::vector<int> zones =
      components == 3 ? sphere_zones(static_cast<int>(bins)) : std::vector{0, static_cast<int>(bins)};
  const auto zone_starts = executor.upload(zones);
  const auto label = [&](const ConstArrayView& input, const ArrayView& labels) {
    const Shape input_strides = without_axis(input.strides, last);
    for_each_box(
        labels.shape, {&input_strides, &labels.strides}, [&](const Box& box, const BoxLayouts& layouts) {
          map(executor, box,
              jobs::entropy::DirectionPass{
                  advance(input.data, input.dtype, layouts[0].offset), input.dtype, layouts[0].strides,
                  components, input.strides.back(), zone_starts.get(), static_cast<int>(zones.size()) - 1,
                  static_cast<float*>(labels.data) + layouts[1].offset, layouts[1].strides});
        });
  };
  const ConstArrayView written = result;
  if (!wants_pieces(executor, {&vectors, &written})) {
    label(executor.input(vectors), executor.output(result));
    return executor.finish();
  }
  PieceGrid grid{vectors.shape, vectors.shape};
  Shape least(vectors.rank(), 1);
  least.back() = components;
  const Index budget = piece_budget(executor, {&vectors, &written}, 64 << 20);
  grid.shrink(vectors.strides, least, -1,
              [&](const Shape& piece) { return 3 * dense_bytes(operation, piece, vectors.dtype) <= budget; });
  const auto regions = [&](Index number) {
    const Region region = grid.region(number);
    return std::vector<Region>{region, {without_axis(region.start, last), without_axis(region.shape, last)}};
  };
  Pipeline(executor, {{vectors, grid.piece, false}, {written, without_axis(grid.piece, last), true}})
      .run(grid.count(), regions,
           [&](Index /*number*/, const std::vector<ArrayView>& views) { label(views[0], views[1]); });
}

}  // namespace

ArraySpec infer::direction_bins(const ConstArrayView& vectors, std::int64_t bins) {
  constexpr Index most_bins = 1 << 24;  // float32 holds no more whole numbers.
  check_real(operation, "vectors", vectors);
  if (vectors.rank() == 0 || (vectors.shape.back() != 2 && vectors.shape.back() != 3)) {
    bad_value(operation, "vectors is ", describe(vectors.shape),
              "; its last axis must hold 2 or 3 components");
  }
  if (bins < 1 || bins > most_bins) bad_value(operation, "bins is ", bins, "; use 1 to ", most_bins);
  const int last = vectors.rank() - 1;
  return dense_spec(operation, without_axis(vectors.shape, last), DType::float32,
                    without_axis(vectors.strides, last));
}

void direction_bins(const ConstArrayView& vectors, const Output& out, std::int64_t bins,
                    const Context& context) {
  const Destination result(operation, "out", out, infer::direction_bins(vectors, bins), place_of(vectors),
                           context);
  const ConstArrayView written = result.view();
  check_apart(operation, "out", written, "vectors", vectors);
  const auto count = static_cast<double>(vectors.size());
  const Workload workload{place_of(vectors),
                          count * size_of(vectors.dtype),
                          count * 2e-8,
                          1,
                          true,
                          replay_obstacle({&vectors, &written})};
  execute(operation, context, workload,
          [&](Executor& executor) { label_directions(executor, vectors, result.view(), bins); });
}

}  // namespace twinkern
