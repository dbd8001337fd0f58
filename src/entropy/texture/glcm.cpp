/// Checks a call, cuts its image into pieces and labels each.
#include <algorithm>

#include "base/errors.hpp"
#include "entropy/geometry.hpp"
#include "entropy/inputs.hpp"
#include "entropy/sweeps.hpp"
#include "entropy/texture/levels.hpp"
#include "entropy/texture/piece.hpp"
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

/// The memory of GlcmTables.
class TableStore {
 public:
  TableStore(Executor& executor, int levels, int points, std::span<const GlcmFeature> features) {
    using enum GlcmFeature;
    const auto wants = [&](GlcmFeature feature) { return std::ranges::count(features, feature) > 0; };
    const auto fixed_point = [](double value) {
      return static_cast<Index>(fma(value, static_cast<double>(glcm_one), 0.5));
    };
    const Index counts = 2 * Index{points} + 2;
    std::vector<Index> terms(2 * counts + 1);
    Index* steps = terms.data() + counts + 1;
    for (int count = 2; count <= counts; ++count) terms[count] = fixed_point(count * binary_logarithm(count));
    for (Index count = 0; count < counts; ++count) steps[count] = terms[count + 1] - terms[count];

    std::vector<Moments> moments;
    for (Index sum = 0; sum < 2 * levels - 1; ++sum) moments.push_back({sum, sum * sum});
    moments.push_back({});
    const Index of_difference = std::ssize(moments);
    for (Index k = 0; k < levels; ++k)
      moments.push_back({k * k, fixed_point(1 / static_cast<double>(1 + k * k))});
    moments.push_back({});
    // A count c of the triangle is twice c in the whole matrix or, on the diagonal, once 2 c.
    const Index joint_steps = std::ssize(moments);
    for (Index c = 0; c < points; ++c) moments.push_back({2 * steps[c], 2 * (2 * c + 1)});
    for (Index c = 0; c < points; ++c) moments.push_back({terms[2 * c + 2] - terms[2 * c], 4 * (2 * c + 1)});

    terms_ = executor.upload(terms);
    moments_ = executor.upload(moments);
    tables = {.levels = levels,
              .needs_joint = wants(imc1) || wants(imc2) || wants(joint_entropy) || wants(joint_energy),
              .needs_marginal = wants(imc1) || wants(imc2),
              .needs_sums = wants(sum_entropy),
              .terms = terms_.get(),
              .steps = terms_.get() + counts + 1,
              .of_sum = moments_.get(),
              .of_difference = moments_.get() + of_difference,
              .joint_steps = moments_.get() + joint_steps,
              .diagonal_steps = moments_.get() + joint_steps + points};
  }

  GlcmTables tables{};

 private:
  Scratch<Index> terms_;
  Scratch<Moments> moments_;
};

class Mapper {
 public:
  /// The views are on the executor's device.
  Mapper(Executor& executor, const Arguments& arguments, const GlcmOptions& options, const BinnedInput& image,
         const ConstArrayView& mask, const ArrayView& out)
      : features_(arguments.features),
        image_(image),
        mask_(mask),
        out_(out),
        border_(options.border),
        geometry_(arguments.neighbourhood, image.view, {}, mask, without_axis(out.strides, 0)),
        directions_(directions_of(geometry_, options.distance)),
        store_(executor, static_cast<int>(image.coder.codes), geometry_.stencil.points, features_) {}

  /// False, with nothing written, if the executor's device cannot do it.
  bool compute(Executor& executor) const {
    bool done = true;
    on_device(
        executor, [&](auto& e) { compute_on_cpu(e); }, [&](auto& e) { done = compute_on_gpu(e); });
    return done;
  }

 private:
  void compute_on_cpu(Executor& executor) const {
    // Few enough columns that their pairs stay in the L2 cache, and that Ctrl-C is soon seen.
    const Stencil& stencil = geometry_.stencil;
    const Box extents = geometry_.extents();
    const auto even = [](Index extent, Index most) { return ceil_div(extent, ceil_div(extent, most)); };
    Box size{even(extents.z, max<Index>(96, 8 * stencil.widths.z))};
    const Index columns =
        std::clamp<Index>(400'000 / (size.z * std::ssize(stencil.runs) + stencil.points), 1, 64);
    size.y = even(extents.y, min<Index>(stencil.widths.y, 1 + columns / 8));
    size.x = even(extents.x, max<Index>(columns / size.y, 1));
    parallel_for(executor, count(size), 1, [&](Index number, Index /*end*/) {
      Executor alone = executor.single_threaded();
      std::vector<std::uint32_t> labels(stencil.padded(size).size());
      glcm_on_cpu(executor.instruction_set(), labelled(alone, size, number, labels.data()), directions_,
                  features_);
    });
  }

  bool compute_on_gpu(auto& executor) const {
    // Labels and matrices each get as much as the output takes.
    const Index spare_bytes =
        min(max<Index>(4 * out_.size(), 32 << 20), executor.gpu().properties().memory_bytes / 8);
    if (!gpu_takes_glcm(executor, store_.tables, directions_, spare_bytes)) return false;
    Box size = geometry_.extents();
    while (geometry_.stencil.padded(size).size() > min<Index>(spare_bytes / 4, 1 << 30) && size.size() > 1) {
      Index& longest = size.z >= max(size.y, size.x) ? size.z : size.y >= size.x ? size.y : size.x;
      longest = ceil_div(longest, 2);
    }
    const auto labels = executor.template scratch<std::uint32_t>(geometry_.stencil.padded(size).size());
    for (Index number = 0; number < count(size); ++number) {
      const Executor::Stage stage(executor, static_cast<double>(number), static_cast<double>(count(size)));
      glcm_on_gpu(executor, labelled(executor, size, number, labels.get()), directions_, features_,
                  spare_bytes);
      executor.report(1);
    }
    return true;
  }

  Index count(const Box& size) const {
    return geometry_.grid_of(size).size() * count_positions(geometry_.batch);
  }

  GlcmPiece labelled(Executor& executor, const Box& size, Index number, std::uint32_t* labels) const {
    const Executor::Stage preparing(executor);
    const auto [offsets, start, outputs] = geometry_.piece(size, geometry_.grid_of(size), number);
    const Box padded = geometry_.stencil.padded(outputs), before = geometry_.before;
    write_labels(executor, padded,
                 {.first = source_of(image_.view, {offsets[0], geometry_.along(0)}),
                  .mask = source_of(mask_, {offsets[2], geometry_.along(2)}),
                  .first_coder = image_.coder,
                  .border = border_,
                  .image = geometry_.extents(),
                  .corner = {start.z - before.z, start.y - before.y, start.x - before.x},
                  .strides = strides_of(padded),
                  .labels = labels,
                  .missing = static_cast<std::uint32_t>(image_.coder.codes)});
    const Box strides = geometry_.along(3);
    return {.outputs = outputs,
            .widths = geometry_.stencil.widths,
            .labels = labels,
            .strides = strides_of(padded),
            .tables = store_.tables,
            .out = static_cast<float*>(out_.data) + offsets[3] + strides.offset(start.z, start.y, start.x),
            .out_strides = strides,
            .feature_stride = out_.strides[0]};
  }

  const std::vector<GlcmFeature>& features_;
  const BinnedInput& image_;
  ConstArrayView mask_;
  ArrayView out_;
  Border border_;
  Geometry geometry_;
  std::vector<Direction> directions_;
  TableStore store_;
};

}  // namespace

Bins local_glcm(const ConstArrayView& image, const Window& window, const Output& out,
                const GlcmOptions& options, const Context& context) {
  const Arguments arguments(image, window, options, &context);
  const auto points = static_cast<double>(image.size());
  const Workload workload{
      .place = place_of(image),
      .bytes =
          bytes_of(operation, arguments.inputs) + 4 * points * static_cast<double>(arguments.features.size()),
      .cpu_seconds = points * static_cast<double>(arguments.neighbourhood.points) * 1.5e-8,
      .waits = 6};
  const Destination result(operation, "out", out, arguments.result, workload.place, context);
  for (const auto& [name, view] : arguments.inputs) check_apart(operation, "out", result.view(), name, *view);
  if (image.size() == 0) return options.bins;

  const auto work = [&](Executor& executor) -> std::optional<Bins> {
    std::optional<Executor::Stage> preparing(executor);
    const ConstArrayView values = executor.input(image);
    const ConstArrayView mask = options.mask ? executor.input(*options.mask) : ConstArrayView();
    const Bins levels = Bins::listed(grey_levels(executor, values, mask, options));
    const BinnedInput binned = settle_bins(executor, values, mask, levels, 0, 0);
    preparing.reset();
    const Mapper mapper(executor, arguments, options, binned, mask, executor.output(result.view()));
    if (!mapper.compute(executor)) return {};
    executor.finish();
    return binned.used;
  };
  if (const auto used = execute(operation, context, workload, work)) return *used;
  Context on_cpu = context;
  on_cpu.device = Device::cpu;
  return execute(operation, on_cpu, workload, work).value();
}

ArraySpec infer::local_glcm(const ConstArrayView& image, const Window& window, const GlcmOptions& options) {
  return Arguments(image, window, options, nullptr).result;
}

}  // namespace twinkern
