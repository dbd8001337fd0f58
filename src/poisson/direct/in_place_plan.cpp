#include "poisson/direct/in_place_plan.hpp"

#include <climits>
#include <cstring>
#include <cstdlib>
#include <span>

namespace twinkern::jobs::poisson {
namespace {

constexpr int longest_in_place = 1 << 14;
/// The threads that reach shared memory together, when each moves a Slot.
constexpr int slots_per_access = 8;

using Terms = std::span<const Term>;

/// The axes of a buffer.
struct Layout {
  std::vector<int> radices, strides;

  int rank() const { return static_cast<int>(radices.size()); }

  /// Of the element whose number has its lowest digit on the slowest axis, and so on down to axis `last`.
  int reversed_place(int number, int last, const std::vector<int>& by) const {
    int place = 0;
    for (int axis = rank() - 1; axis >= last; number /= radices[axis--]) place += number % radices[axis] * by[axis];
    return place;
  }
};

bool is_identity(Terms matrix) {
  for (int row = 0; row < std::ssize(matrix); ++row) {
    if (!(matrix[row].a == Twiddle{1, 0}) || matrix[row].p != row || matrix[row].q >= 0) return false;
  }
  return true;
}

bool is_hartley(Terms matrix, int length) {
  for (int row = 0; row < std::ssize(matrix); ++row) {
    const Term& term = matrix[row];
    const bool fits = row >= length ? term.p < 0
                                    : term.a == matrix[0].a && term.b == matrix[0].b && term.p == row &&
                                          term.q == (length - row) % length;
    if (!fits) return false;
  }
  return true;
}

class Planner {
 public:
  explicit Planner(const FourierPlan& plan) : plan_(plan) {
    int span = 1;
    for (int i = 0; i == 0 || span < plan.length(); span *= plan.steps[i++].radix) {
      layout_.radices.push_back(plan.steps[i].radix);
      spans_.push_back(span);
    }
    layout_.strides = spans_;
    layout_.strides.back() |= 1;
  }

  InPlacePlan finish() {
    const int length = plan_.length(), rank = layout_.rank();
    const Terms before(plan_.terms.data(), length), after = Terms(plan_.terms).last(plan_.outputs);
    InPlaceTransform transform{.length = length,
                               .size = layout_.strides.back() * layout_.radices.back(),
                               .step_count = static_cast<int>(plan_.steps.size()),
                               .last_span = Divisor(spans_.back())};
    const bool is_bluestein = transform.step_count > rank;
    transform.reads_directly = is_small_radix(layout_.radices[0]) && plan_.inputs == length && is_identity(before);
    transform.is_hartley = !is_bluestein && is_hartley(after, length);
    for (int j = 0; j < length; ++j) indices_.push_back(layout_.reversed_place(j, 0, layout_.strides));
    transform.before = add_matrix(before, [](int column) { return column; });
    transform.after = add_matrix(transform.is_hartley ? after.first(1) : after,
                                 [&](int k) { return is_bluestein ? indices_[k] : transform.place_of(k); });
    for (int i = 0; i < transform.step_count; ++i)
      transform.steps[i] = add_step(plan_.steps[i], i < rank ? i : 2 * rank - 1 - i, i >= rank);

    InPlacePlan result{transform, std::move(numbers_)};
    result.first_index = std::ssize(result.tables);
    const Index bytes = std::ssize(indices_) * Index{sizeof(int)};
    result.tables.resize(result.first_index + ceil_div(bytes, sizeof(Twiddle)));
    std::memcpy(static_cast<void*>(&result.tables[result.first_index]), indices_.data(), bytes);
    return result;
  }

 private:
  int next_number() const { return static_cast<int>(numbers_.size()); }

  template <class Place>
  TermArrays add_matrix(Terms matrix, const Place& place_of) {
    while (!matrix.empty() && matrix.back().p < 0) matrix = matrix.first(matrix.size() - 1);
    const int rows = static_cast<int>(matrix.size()), p = static_cast<int>(indices_.size());
    const TermArrays arrays{rows, next_number(), next_number() + rows, p, p + rows};
    for (const auto factor : {&Term::a, &Term::b}) {
      for (const Term& term : matrix) numbers_.push_back(term.*factor);
    }
    for (const auto column : {&Term::p, &Term::q}) {
      for (const Term& term : matrix) indices_.push_back(term.*column < 0 ? -1 : place_of(term.*column));
    }
    return arrays;
  }

  /// A butterfly is placed by the axes below its own, by those between that and the slowest, and by the slowest.
  InPlaceStep add_step(const FourierStep& given, int axis, bool is_backwards) {
    struct Digit {
      int base, stride, factor_stride;
    };
    const bool is_slowest = axis == layout_.rank() - 1;
    const int span = spans_[axis], between = is_slowest ? 1 : spans_.back() / (span * given.radix);
    // Twiddles depend on the axes that are transformed already, and Bluestein's kernel on all.
    const bool by_lower = !is_backwards || is_slowest;
    std::array digits{Digit{span, 1, by_lower ? 1 : 0}, Digit{between, span * given.radix, by_lower ? 0 : 1},
                      Digit{is_slowest ? 1 : layout_.radices.back(), layout_.strides.back(), by_lower ? 0 : between}};
    if (span < slots_per_access) std::rotate(digits.begin(), digits.begin() + 2, digits.end());
    InPlaceStep step{given.radix, layout_.strides[axis], given.butterflies, InPlaceStep::Factors::none, next_number(),
                     given.span, 0, {Divisor(digits[0].base), Divisor(digits[1].base)}};
    for (int i = 0; i < 3; ++i) step.strides[i] = digits[i].stride, step.factor_strides[i] = digits[i].factor_stride;

    if (given.span > 1) {
      const bool is_small = is_small_radix(given.radix);
      step.factors = is_small ? InPlaceStep::Factors::powers : InPlaceStep::Factors::table;
      numbers_.resize(numbers_.size() + Index{given.span} * (is_small ? 1 : given.radix));
      for (int k = 0; k < given.span; ++k) {
        const int place = is_backwards ? layout_.reversed_place(k, axis + 1, spans_) / spans_[axis + 1] : k;
        for (int r = 1; r < (is_small ? 2 : given.radix); ++r)
          numbers_[step.first_factor + place + (is_small ? 0 : r * given.span)] = plan_.twiddles[given.input + k * (given.radix - 1) + r - 1];
      }
    } else if (is_backwards) {
      step.factors = InPlaceStep::Factors::table;
      step.factors_per_row = span;
      for (int k = 0; k < plan_.length(); ++k) numbers_.push_back(plan_.terms[given.input + k].a);
    }
    step.rotations = next_number();
    const int rotations = is_small_radix(given.radix) ? 0 : given.radix / 2 * rotations_per_row(given.radix);
    numbers_.insert(numbers_.end(), plan_.twiddles.begin() + given.rotations, plan_.twiddles.begin() + given.rotations + rotations);
    return step;
  }

  const FourierPlan& plan_;
  Layout layout_;
  std::vector<int> spans_;  ///< The strides, without the padding.
  std::vector<Twiddle> numbers_;
  std::vector<int> indices_;
};

int log2_of(Index power_of_two) { return std::countr_zero(static_cast<std::uint64_t>(power_of_two)); }

int knob(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != 0 ? std::atoi(value) : otherwise;
}

}  // namespace

InPlaceTransform InPlacePlan::pointing_to(const Twiddle* copy) const {
  InPlaceTransform result = transform;
  result.numbers = copy;
  result.indices = reinterpret_cast<const int*>(copy + first_index);
  return result;
}

InPlacePlan plan_in_place(const FourierPlan& plan) {
  if (plan.length() > longest_in_place || std::ssize(plan.steps) > InPlaceTransform::most_steps) return {};
  return Planner(plan).finish();
}

std::optional<InPlaceBlocks> plan_blocks(Executor& executor, const LinePass& pass, const InPlaceTransform& transform) {
  const bool is_readable = pass.from.dtype == DType::float64 || pass.from.dtype == DType::float32;
  if (transform.step_count == 0 || !is_readable || max(abs(pass.from.strides.x), abs(pass.to.strides.x)) > INT_MAX) return {};
  const Index slots = round_up(transform.size + (pass.totals != nullptr ? pass.transform.chunks : 0), slots_per_access);
  const Index all_pairs = pass.groups() * pairs_per_group;
  if (pass.items * pass.groups() * lines_per_group >= 1 << 30) return {};
  const Divisor inner_lines(static_cast<int>(pass.inner_lines));
  if (!executor.on_gpu()) {
    if (executor.instruction_set() != InstructionSet::portable) return {};
    return InPlaceBlocks{0, 0, 1, static_cast<int>(slots), Divisor(static_cast<int>(all_pairs)), inner_lines};
  }

  const gpu::DeviceProperties& device = executor.gpu().properties();
  const Index fit = device.shared_bytes / ((slots + slots_per_access) * Index{sizeof(Slot)});
  if (fit == 0) return {};
  Index butterflies = ceil_div(transform.length, greatest_small_radix), least_team = 1;
  for (const InPlaceStep& step : std::span(transform.steps, transform.step_count)) {
    if (!is_small_radix(step.radix)) least_team = max<Index>(least_team, rotations_per_row(step.radix) / outputs_per_thread);
  }
  if (is_small_radix(transform.steps[0].radix)) butterflies = transform.steps[0].butterflies;

  // Columns want many lines in a block, to be read in whole sectors, and so do tables, to be read once for
  // several. But three blocks on a multiprocessor hide each other's waits.
  const int columns = (pass.from.strides.x != 1 ? 1 : 0) + (pass.to.strides.x != 1 ? 1 : 0);
  const bool has_tables = !transform.reads_directly || !transform.is_hartley || least_team > 1;
  const Index wanted = columns > 0 ? knob("TK_CP", pairs_per_group) : has_tables ? knob("TK_TP", 4) : knob("TK_RP", 1);
  Index pairs = power_of_two_below(min(wanted, max(fit / 3, min<Index>(fit, columns > 0 ? knob("TK_CL", 4) : 1))));
  while (pairs * max(butterflies, least_team) < 64 && 2 * pairs <= fit) pairs *= 2;
  const Index run = columns == 2 ? 1 : min<Index>(columns == 1 ? 4 : knob("TK_RUN", slots_per_access), power_of_two_below(butterflies));

  const Index per_item = ceil_div(all_pairs, pairs);
  const Index resident = std::clamp<Index>(min(fit / pairs, ceil_div(pass.items * per_item, device.multiprocessors)), 1, knob("TK_RES", 12));
  const Index grain = max<Index>(32 / pairs, run);
  const Index most = max(knob("TK_MT", 768) / resident / pairs / grain, Index{1}) * grain;
  const Index team = round_up(max(ceil_div(butterflies, ceil_div(butterflies, most)), least_team), grain);
  const Index pitch = slots + max<Index>(slots_per_access / pairs, run) % slots_per_access;
  return InPlaceBlocks{log2_of(pairs), log2_of(run), static_cast<int>(team), static_cast<int>(pitch), Divisor(static_cast<int>(per_item)), inner_lines,
                       knob("TK_AHEAD", -1) < 0 ? -1 : static_cast<int>(knob("TK_AHEAD", 0) * resident * device.multiprocessors / 8), knob("TK_STEP", 8), knob("TK_MT", 768)};
}

}  // namespace twinkern::jobs::poisson
