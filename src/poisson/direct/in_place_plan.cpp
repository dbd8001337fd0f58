#include "poisson/direct/in_place_plan.hpp"

#include <climits>
#include <cstring>
#include <cstdlib>
#include <cmath>
#include <map>
#include <numeric>
#include <span>

#include "poisson/direct/large_step.hpp"

namespace twinkern::jobs::poisson {
namespace {

constexpr int longest_in_place = 15000;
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

/// Returns where the values start.
template <class T>
Index append(std::vector<Twiddle>& tables, const std::vector<T>& values) {
  const Index start = std::ssize(tables), bytes = std::ssize(values) * Index{sizeof(T)};
  tables.resize(start + ceil_div(bytes, sizeof(Twiddle)));
  std::memcpy(static_cast<void*>(tables.data() + start), values.data(), bytes);
  return start;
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
    const auto input_place = [&](int j) { return layout_.reversed_place(j, 0, layout_.strides); };
    // Neighbouring threads then read neighbouring inputs. Empty rows come last.
    std::vector<int> rows(length);
    std::iota(rows.begin(), rows.end(), 0);
    std::ranges::stable_sort(rows, {}, [&](int row) { return min<unsigned>(before[row].p, before[row].q); });
    SparseMatrix sorted;
    std::vector<std::uint16_t> places;
    for (const int row : rows) {
      sorted.push_back(before[row]);
      places.push_back(static_cast<std::uint16_t>(input_place(row)));
    }
    transform.before = add_matrix(sorted, [](int column) { return column; });
    if (transform.is_hartley) {
      transform.hartley[0] = after[0].a;
      transform.hartley[1] = after[0].b;
    } else {
      transform.after = add_matrix(after, [&](int k) { return is_bluestein ? input_place(k) : transform.place_of(k); });
    }
    for (int i = 0; i < transform.step_count; ++i)
      transform.steps[i] = add_step(plan_.steps[i], i < rank ? i : 2 * rank - 1 - i, i >= rank);

    InPlacePlan result{transform, std::move(numbers_)};
    result.first_term = append(result.tables, terms_);
    result.first_place = append(result.tables, places);
    return result;
  }

 private:
  int next_number() const { return static_cast<int>(numbers_.size()); }

  /// Only the last rows may be empty. Equal or conjugate factors are stored once.
  template <class Place>
  PackedMatrix add_matrix(Terms matrix, const Place& place_of) {
    while (!matrix.empty() && matrix.back().p < 0) matrix = matrix.first(matrix.size() - 1);
    const PackedMatrix packed{static_cast<int>(matrix.size()), static_cast<int>(terms_.size()), next_number()};
    std::map<std::pair<std::uint64_t, std::uint64_t>, int> known;
    const auto factor = [&](const Twiddle& given) {
      const Twiddle stored{given.re, abs(given.im)};
      const auto [place, is_new] = known.try_emplace({bit_cast<std::uint64_t>(stored.re), bit_cast<std::uint64_t>(stored.im)}, next_number() - packed.numbers);
      if (is_new) numbers_.push_back(stored);
      return static_cast<std::uint16_t>(2 * place->second + (std::signbit(given.im) ? 1 : 0));
    };
    const auto column = [&](int given) { return given < 0 ? PackedTerm::absent : static_cast<std::uint16_t>(place_of(given)); };
    for (const Term& term : matrix) terms_.push_back({column(term.p), column(term.q), factor(term.a), factor(term.q < 0 ? term.a : term.b)});
    return packed;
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
    InPlaceStep step{given.radix, layout_.strides[axis], Divisor(given.butterflies), InPlaceStep::Factors::none, next_number(),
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
    const int rotations = is_small_radix(given.radix) ? 0 : rows_of_rotations(given.radix) * rotations_per_row(given.radix);
    numbers_.insert(numbers_.end(), plan_.twiddles.begin() + given.rotations, plan_.twiddles.begin() + given.rotations + rotations);
    return step;
  }

  const FourierPlan& plan_;
  Layout layout_;
  std::vector<int> spans_;  ///< The strides, without the padding.
  std::vector<Twiddle> numbers_;
  std::vector<PackedTerm> terms_;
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
  result.terms = reinterpret_cast<const PackedTerm*>(copy + first_term);
  result.places = reinterpret_cast<const std::uint16_t*>(copy + first_place);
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
  Index butterflies = ceil_div(transform.length, greatest_small_radix), least_team = 1, least_warps = 1, least_pairs = 1;
  for (const InPlaceStep& step : std::span(transform.steps, transform.step_count)) {
    if (is_small_radix(step.radix)) continue;
    least_team = max<Index>(least_team, threads_per_butterfly(step.radix));
    least_warps = max<Index>(least_warps, rotations_per_row(step.radix) / outputs_per_tile);
    least_pairs = max(least_pairs, power_of_two_above(ceil_div(knob("TK_LC", 16), step.butterflies.value)));
  }
  if (transform.steps[0].radix > 4 && is_small_radix(transform.steps[0].radix)) butterflies = transform.steps[0].butterflies.value;

  // Columns want many lines in a block, to be read in whole sectors. But blocks hide each other's waits.
  const int columns = (pass.from.strides.x != 1 ? 1 : 0) + (pass.to.strides.x != 1 ? 1 : 0);
  const bool has_tables = !transform.reads_directly || !transform.is_hartley || least_team > 1;
  const Index wanted = max<Index>(least_pairs, columns > 0 ? knob("TK_CP", pairs_per_group) : has_tables ? knob("TK_TP", 1) : knob("TK_RP", 1));
  Index pairs = power_of_two_below(min(wanted, max(fit / 3, min<Index>(fit, columns > 0 ? knob("TK_CL", 4) : 1))));
  while (pairs * max(butterflies, least_team) < 64 && 2 * pairs <= fit) pairs *= 2;
  while (pairs * least_team > most_in_place_threads / 2) pairs /= 2;
  const Index run = columns == 2 ? 1 : min<Index>(columns == 1 ? 4 : pairs == 1 ? 32 : knob("TK_RUN", slots_per_access), power_of_two_below(butterflies));

  const Index per_item = ceil_div(all_pairs, pairs);
  const Index room = fit * knob(has_tables ? "TK_TS" : "TK_DS", 100) / 100;
  const Index resident = std::clamp<Index>(min(max(room / pairs, min<Index>(fit / pairs, 2)), ceil_div(pass.items * per_item, device.multiprocessors)), 1, knob("TK_RES", 16));
  const Index grain = max<Index>(32 / pairs, run);
  const Index most = max(most_in_place_threads / power_of_two_below(resident) / pairs / grain, Index{1}) * grain;
  Index team = round_up(std::max({ceil_div(butterflies, ceil_div(butterflies, most)), least_team, ceil_div(32 * least_warps, pairs)}), grain);
  // A multiprocessor's registers hold whole blocks of a power of two.
  if (knob("TK_P2", 1)) team = power_of_two_above(team);
  if (team * pairs > most_in_place_threads) return {};
  const Index pitch = slots + (least_team > 1 ? 1 : max<Index>(slots_per_access / pairs, run) % slots_per_access);
  return InPlaceBlocks{log2_of(pairs), log2_of(run), static_cast<int>(team), static_cast<int>(pitch), Divisor(static_cast<int>(per_item)), inner_lines,
                       knob("TK_PF", has_tables && pass.totals == nullptr ? 0 : 1) != 0, knob("TK_TWO", 1) != 0};
}

}  // namespace twinkern::jobs::poisson
