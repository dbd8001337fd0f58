/// Cuts an image into tiles, and slides the matrix of each direction through those windows that hold a point.
#include <algorithm>

#include "base/errors.hpp"
#include "entropy/geometry.hpp"
#include "entropy/inputs.hpp"
#include "entropy/labels.hpp"
#include "entropy/texture/cooccurrence.hpp"
#include "entropy/texture/levels.hpp"
#include "exec/destination.hpp"

namespace twinkern {
namespace {

using namespace jobs::entropy;

constexpr const char* operation = "local_glcm";

/// Before it is cropped to the image.
Index greatest_width(const Window& window) {
  if (const auto* width = std::get_if<Index>(&window.form)) return *width;
  const auto* footprint = std::get_if<ConstArrayView>(&window.form);
  return std::ranges::max(footprint != nullptr ? footprint->shape : std::get<Shape>(window.form));
}

/// A call's checked arguments. `context` is null if it is not to run.
struct Arguments {
  Arguments(const ConstArrayView& image, const Window& window, const GlcmOptions& options,
            const Context* context)
      : inputs(checked_inputs(operation, image, nullptr, options.mask)),
        neighbourhood(operation, window, image.shape, options.border, context),
        features(options.features) {
    check_levels(operation, options);
    if (options.distance < 1 || options.distance >= greatest_width(window)) {
      bad_value(operation, "distance is ", options.distance, " and the window is ", greatest_width(window),
                " wide, so it holds no pair; distance must be 1 or more, and under the width");
    }
    if (dense_bytes(operation, neighbourhood.widths, DType::uint8) > most_glcm_points) {
      bad_value(operation, "window is ", describe(neighbourhood.widths), ", over the limit of ",
                most_glcm_points, " points");
    }
    for (int feature = 0; options.features.empty() && feature < glcm_features; ++feature)
      features.push_back(static_cast<GlcmFeature>(feature));
    Shape shape{std::ssize(features)}, order{INT64_MAX};
    for (int axis = 0; axis < image.rank(); ++axis) {
      shape.push_back(image.shape[axis]);
      if (!image.strides.empty()) order.push_back(image.strides[axis]);
    }
    result = dense_spec(operation, shape, DType::float32, image.strides.empty() ? Shape() : order);
  }

  Inputs inputs;
  Neighbourhood neighbourhood;
  std::vector<GlcmFeature> features;
  ArraySpec result;
};

struct Direction {
  Box step;
  std::vector<Run> runs;  ///< Of the points whose partners are in the window too.
};

std::vector<Run> paired_runs(const Stencil& stencil, const Box& step) {
  const Box widths = stencil.widths, strides = strides_of(widths);
  std::vector<bool> inside(widths.size());
  for (const Run& run : stencil.runs) {
    for (int z = run.z; z < run.z + run.length; ++z) inside[strides.offset(z, run.y, run.x)] = true;
  }
  const auto holds = [&](Index z, Index y, Index x) {
    return min(z, min(y, x)) >= 0 && z < widths.z && y < widths.y && x < widths.x &&
           inside[strides.offset(z, y, x)];
  };
  std::vector<Run> runs;
  for (const Run& run : stencil.runs) {
    bool open = false;
    for (int z = run.z; z < run.z + run.length; ++z) {
      const bool paired = holds(z + step.z, run.y + step.y, run.x + step.x);
      if (paired && !open) runs.push_back({z, run.y, run.x, 0});
      if (paired) ++runs.back().length;
      open = paired;
    }
  }
  return runs;
}

/// One of each two that are opposite. Their order follows the image's axes, so that no layout changes a sum.
std::vector<Direction> directions_of(const Geometry& geometry, Index distance) {
  int by_axis[] = {0, 1, 2};
  std::ranges::sort(by_axis, {}, [&](int i) { return geometry.image_axes[i]; });
  std::vector<Direction> directions;
  for (int digits = 14; digits < 27; ++digits) {
    Index step[3];
    for (int i = 2, rest = digits; i >= 0; --i, rest /= 3) step[by_axis[i]] = (rest % 3 - 1) * distance;
    Direction direction{{step[0], step[1], step[2]}};
    direction.runs = paired_runs(geometry.stencil, direction.step);
    if (!direction.runs.empty()) directions.push_back(std::move(direction));
  }
  return directions;
}

class Tiles {
 public:
  /// The views are on the host.
  Tiles(Executor& executor, const Arguments& arguments, const GlcmOptions& options,
        const ConstArrayView& image, const ConstArrayView& mask, const Coder& coder, const ArrayView& out)
      : features_(arguments.features),
        image_(image),
        mask_(mask),
        out_(out),
        coder_(coder),
        border_(options.border),
        geometry_(arguments.neighbourhood, image, {}, mask, without_axis(out.strides, 0)),
        directions_(directions_of(geometry_, options.distance)),
        tables_(static_cast<int>(coder.codes), geometry_.stencil.points, features_,
                executor.instruction_set()) {
    // Few enough columns that their pairs stay in the L2 cache, and that Ctrl-C is soon seen.
    const Stencil& stencil = geometry_.stencil;
    const Box extents = geometry_.extents();
    const auto even = [](Index extent, Index most) { return ceil_div(extent, ceil_div(extent, most)); };
    tile_.z = even(extents.z, max<Index>(96, 8 * stencil.widths.z));
    const Index columns =
        std::clamp<Index>(400'000 / (tile_.z * std::ssize(stencil.runs) + stencil.points), 1, 64);
    tile_.y = even(extents.y, min<Index>(stencil.widths.y, 1 + columns / 8));
    tile_.x = even(extents.x, max<Index>(columns / tile_.y, 1));
    grid_ = {ceil_div(extents.z, tile_.z), ceil_div(extents.y, tile_.y), ceil_div(extents.x, tile_.x)};
  }

  Index count() const { return grid_.size() * count_positions(geometry_.batch); }

  void compute(Executor& executor, Index number) const {
    const auto [offsets, start, outputs] = geometry_.piece(tile_, grid_, number);
    const Box padded = geometry_.stencil.padded(outputs), before = geometry_.before;
    std::vector<std::uint32_t> labels(padded.size());
    map(executor, padded,
        LabelPass{.first = source_of(image_, {offsets[0], geometry_.along(0)}),
                  .mask = source_of(mask_, {offsets[2], geometry_.along(2)}),
                  .first_coder = coder_,
                  .marginal = Marginal::first,
                  .border = border_,
                  .image = geometry_.extents(),
                  .corner = {start.z - before.z, start.y - before.y, start.x - before.x},
                  .strides = strides_of(padded),
                  .labels = labels.data(),
                  .missing = static_cast<std::uint32_t>(coder_.codes)});

    const std::vector<Segment> segments = occupied_segments(labels, outputs);
    const Box by_column{1, outputs.x * outputs.z, outputs.z};
    std::vector<FeatureSums> sums(segments.empty() ? 0 : outputs.size());
    if (!segments.empty()) {
      Cooccurrence matrix(tables_);
      for (const Direction& direction : directions_) {
        matrix.take_pairs(labels, strides_of(padded), direction.step, direction.runs);
        for (const Segment& each : segments)
          matrix.slide(each, &sums[by_column.offset(each.z, each.y, each.x)]);
      }
    }

    const Box strides = geometry_.along(3);
    float* corner = static_cast<float*>(out_.data) + offsets[3] + strides.offset(start.z, start.y, start.x);
    cpu::for_each_line(outputs, 0, outputs.size(), [&](Index z, Index y, Index first, Index last) {
      for (Index i = 0; i < std::ssize(features_); ++i) {
        float* line = corner + i * out_.strides[0] + strides.offset(z, y, 0);
        for (Index x = first; x < last; ++x)
          line[x * strides.x] = sums.empty() ? 0 : sums[by_column.offset(z, y, x)].mean(features_[i]);
      }
    });
  }

 private:
  /// The windows whose bounding boxes hold a point that counts.
  std::vector<Segment> occupied_segments(const std::vector<std::uint32_t>& labels, const Box& outputs) const {
    const auto counts = [&](std::uint32_t label) { return label != coder_.codes; };
    std::vector<Segment> segments;
    if (std::ranges::none_of(labels, counts)) return segments;
    const Box widths = geometry_.stencil.widths, padded = geometry_.stencil.padded(outputs);
    const auto face_counts = [&](Index z, Index y, Index x) {
      for (Index row = y; row < y + widths.y; ++row) {
        const std::uint32_t* first = labels.data() + strides_of(padded).offset(z, row, x);
        if (std::any_of(first, first + widths.x, counts)) return true;
      }
      return false;
    };
    for (Index column = 0; column < outputs.y * outputs.x; ++column) {
      const Index y = column / outputs.x, x = column % outputs.x;
      const std::size_t earlier = segments.size();
      for (Index z = 0; z < padded.z; ++z) {
        if (!face_counts(z, y, x)) continue;
        const Index first = max<Index>(z + 1 - widths.z, 0);
        if (segments.size() == earlier || segments.back().z + segments.back().length < first)
          segments.push_back({first, y, x, 0});
        segments.back().length = min(z + 1, outputs.z) - segments.back().z;
      }
    }
    return segments;
  }

  const std::vector<GlcmFeature>& features_;
  ConstArrayView image_, mask_;
  ArrayView out_;
  Coder coder_;
  Border border_;
  Geometry geometry_;
  std::vector<Direction> directions_;
  GlcmTables tables_;
  Box tile_, grid_;
};

}  // namespace

Bins local_glcm(const ConstArrayView& image, const Window& window, const Output& out,
                const GlcmOptions& options, const Context& context) {
  const Arguments arguments(image, window, options, &context);
  const Workload workload{.place = place_of(image), .bytes = bytes_of(operation, arguments.inputs)};
  const Destination result(operation, "out", out, arguments.result, workload.place, context);
  for (const auto& [name, view] : arguments.inputs) check_apart(operation, "out", result.view(), name, *view);
  if (image.size() == 0) return options.bins;

  Context on_cpu = context;
  on_cpu.device = Device::cpu;
  Executor executor(operation, on_cpu, workload);
  GlcmOptions staged = options;
  if (options.mask) staged.mask = executor.input(*options.mask);
  const ConstArrayView values = executor.input(image), mask = staged.mask.value_or(ConstArrayView());
  const Bins levels = Bins::listed(grey_levels(operation, values, staged, on_cpu));
  const BinnedInput binned = settle_bins(executor, values, mask, levels, 0, 0);
  const Tiles tiles(executor, arguments, options, values, mask, binned.coder, executor.output(result.view()));
  parallel_for(executor, tiles.count(), 1, [&](Index number, Index /*end*/) {
    Executor alone = executor.single_threaded();
    tiles.compute(alone, number);
  });
  executor.finish();
  return binned.used;
}

ArraySpec infer::local_glcm(const ConstArrayView& image, const Window& window, const GlcmOptions& options) {
  return Arguments(image, window, options, nullptr).result;
}

}  // namespace twinkern
