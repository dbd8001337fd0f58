/// A function of rows that are spread over several processes, none of which waits for another.
///
/// Each call runs the function from its start. A reading whose sums are known is only finished, and the first
/// whose sums are not known sums this segment and ends the call.
#include "base/errors.hpp"
#include "exec/destination.hpp"
#include "rows/input.hpp"
#include "rows/polynomials.hpp"
#include "rows/reductions.hpp"

namespace twinkern {
namespace {

using namespace jobs::rows;

struct AnotherReading {
  RowSegment::Sums sums;
};

class ReplayedRows final : public SegmentedRows {
 public:
  ReplayedRows(RowSegment& segment, Views views, ConstArrayView first_samples)
      : segment_(segment), views_(std::move(views)), first_samples_(std::move(first_samples)) {}

  void pass(bool /*rewrites*/, const Work& work) override {
    Carry carry;
    if (reading_ == segment_.readings.size()) {
      carry.start_segment(0, true);
      work(views_, segment_.first, &carry);
      throw AnotherReading{carry.totals()};
    }
    std::vector<RowSegment::Sums>& parts = segment_.readings[reading_++];
    for (Index i = 0; i < std::ssize(parts); ++i) {
      carry.start_segment(i, i + 1 == std::ssize(parts), &parts[i]);
      work(views_, segment_.first, &carry);
    }
    parts = {carry.totals()};
    carry.start_finishing();
    work(views_, segment_.first, &carry);
  }

  /// A reading for a polynomial, as a Join.
  void join(double* values, Index count, bool greatest, const std::function<void()>& find) {
    const auto as_sums = [&] {
      const auto* bytes = reinterpret_cast<const std::byte*>(values);
      return RowSegment::Sums(bytes, bytes + count * sizeof(double));
    };
    if (reading_ == segment_.readings.size()) {
      find();
      throw AnotherReading{as_sums()};
    }
    std::vector<RowSegment::Sums>& parts = segment_.readings[reading_++];
    if (std::ranges::any_of(parts, [&](const auto& part) { return part.size() != count * sizeof(double); }))
      bad_value("detrend", "readings has the sums of other rows");
    const products::Addition<double> addition;
    for (Index i = 0; i < count; ++i) {
      SumTree tree(addition);
      std::uint64_t key = 0;
      for (const RowSegment::Sums& part : parts) {
        tree.add(element<double>(part.data(), i));
        key = max(key, abs_key(element<double>(part.data(), i)));
      }
      values[i] = greatest ? bit_cast<double>(key) : tree.take_total();
    }
    parts = {as_sums()};
  }

  ConstArrayView first_samples() const override { return first_samples_; }

 private:
  RowSegment& segment_;
  Views views_;
  ConstArrayView first_samples_;
  std::size_t reading_ = 0;
};

void check_segment(const Input& input, const RowSegment& segment) {
  const char* operation = input.operation;
  const ConstArrayView& x = input.x;
  if (x.rank() != 2 || x.size() == 0)
    bad_value(operation, "x is ", describe(x.shape), "; a segment must be a matrix with samples");
  if (segment.first < 0 || segment.first % chunk_length != 0 ||
      segment.row_length - segment.first < input.length()) {
    bad_value(operation, "first is ", segment.first, " and row_length is ", segment.row_length,
              "; the segment must start at a multiple of 1024 and lie within the rows");
  }
  check_view(operation, "first_samples", segment.first_samples);
  if (segment.first_samples.shape != Shape{x.shape[0]} || segment.first_samples.dtype != x.dtype)
    bad_value(operation, "first_samples must have one ", name(x.dtype), " for each of the ", x.shape[0],
              " rows of x");
  if (std::ranges::any_of(segment.readings, [](const auto& parts) { return parts.empty(); }))
    bad_value(operation, "readings has one without sums; give those of every segment");
  if (segment.order < 1 || segment.order > highest_order)
    bad_value(operation, "order is ", segment.order, "; use 1 to ", highest_order);
  if (segment.order > 1 && input.length() > Index{1} << 31)
    bad_value(operation, "x is ", describe(x.shape),
              "; for a polynomial, use segments of at most 2^31 samples");
  if (!segment.times) return;
  check_real(operation, "times", *segment.times);
  if (segment.times->shape != Shape{input.length() + 1})
    bad_value(operation, "times must have that of the rows' first sample, and one for each of the segment");
}

void remove_polynomial(Executor& executor, const Stretch& part, const Pass& pass, const RowSegment& segment,
                       ReplayedRows& rows) {
  const Extent extent{segment.row_length, segment.first, part.length(),
                      std::bind_front(&ReplayedRows::join, &rows)};
  Times times = even_times(extent);
  if (segment.times) {
    const ConstArrayView given = executor.input(*segment.times);
    times = load_times(executor, slice(given, 0, 1, given.size()), given.data, extent);
  }
  jobs::rows::remove_polynomial(executor, part, pass.origins, extent, segment.order, times);
}

}  // namespace

std::optional<RowSegment::Sums> compute_segment(const ConstArrayView& x, const Output& out,
                                                RowSegment& segment, const Context& context) {
  const RowFunction function = segment.function;
  const Input input(name_of(function), x, -1, segment.skipna);
  check_segment(input, segment);
  const bool rewrites = function == RowFunction::remove_dc || function == RowFunction::detrend;
  const ArraySpec spec = rewrites ? input.per_element() : input.per_row(result_type(function, x.dtype));
  const Destination result(input.operation, "out", out, spec, place_of(x), context);
  check_apart(input.operation, "out", result.view(), "x", x);

  // The two devices hold some sums in different types, and other segments may be on machines without a GPU.
  Context on_cpu = context;
  on_cpu.device = Device::cpu;
  Executor executor(input.operation, on_cpu, workload_of(x, result.view()));
  const ConstArrayView samples = executor.input(x);
  const ArrayView written = executor.output(result.view());
  ConstArrayView first_samples = executor.input(segment.first_samples);
  first_samples.shape.push_back(1);
  first_samples.strides.push_back(1);
  const ArrayView read{const_cast<void*>(samples.data), x.dtype, x.shape, samples.strides, Memory::host};
  ReplayedRows rows(segment, {read, written}, first_samples);

  Pass pass{
      {nullptr, x.dtype, {x.shape[0], segment.row_length}, samples.strides, Memory::host}, 1, input.skip_nan};
  (rewrites ? pass.out : pass.results) = written;
  pass.blocks = &rows;
  try {
    if (rewrites) {
      choose_origins(executor, pass);
      if (function == RowFunction::detrend && (segment.order > 1 || segment.times)) {
        remove_polynomial(executor, {samples, written, 1, 0, input.length(), input.skip_nan}, pass, segment,
                          rows);
      } else {
        remove_trend(executor, pass, function == RowFunction::detrend);
      }
    } else {
      compute_reduction(executor, pass, function, segment.ddof);
    }
  } catch (AnotherReading& needed) {
    return std::move(needed.sums);
  }
  executor.finish();
  return {};
}

}  // namespace twinkern
