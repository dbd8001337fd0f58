#include "poisson/direct/in_place_plan.hpp"

#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <span>

namespace twinkern::jobs::poisson {
namespace {

/// Its places fit in a PackedTerm, and its buffer is beyond any GPU's shared memory.
constexpr int longest_in_place = 15000;

using Terms = std::span<const Term>;

/// The axes of a buffer.
struct Layout {
  std::vector<int> radices, strides;

  int rank() const { return static_cast<int>(radices.size()); }

  /// Of the element whose number has its lowest digit on the slowest axis, and so on down to axis `last`.
  int reversed_place(int number, int last, const std::vector<int>& by) const {
    int place = 0;
    for (int axis = rank() - 1; axis >= last; number /= radices[axis--])
      place += number % radices[axis] * by[axis];
    return place;
  }
};

bool is_hartley(Terms matrix, int length) {
  for (int row = 0; row < std::ssize(matrix); ++row) {
    const Term& term = matrix[row];
    const bool fits = row >= length ? term.p < 0
                                    : term.a == matrix[0].a && term.b == matrix[0].b && term.p == row &&
                                          term.q == (length - row) % length;
    if (!fits) return false;
  }
  return std::ssize(matrix) >= length;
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
                               .padded_span = Divisor(spans_.back() % 2 == 0 ? spans_.back() : 1 << 30)};
    const bool is_bluestein = transform.step_count > rank;
    transform.reads_directly = plan_.reads_directly;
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
      transform.after =
          add_matrix(after, [&](int k) { return is_bluestein ? input_place(k) : transform.place_of(k); });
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
    const PackedMatrix packed{static_cast<int>(matrix.size()), static_cast<int>(terms_.size()),
                              next_number()};
    std::map<std::pair<std::uint64_t, std::uint64_t>, int> known;
    const auto factor = [&](const Twiddle& given) {
      const Twiddle stored{given.re, abs(given.im)};
      const auto [place, is_new] =
          known.try_emplace({bit_cast<std::uint64_t>(stored.re), bit_cast<std::uint64_t>(stored.im)},
                            next_number() - packed.numbers);
      if (is_new) numbers_.push_back(stored);
      return static_cast<std::uint16_t>(2 * place->second + (std::signbit(given.im) ? 1 : 0));
    };
    const auto column = [&](int given) {
      return given < 0 ? PackedTerm::absent : static_cast<std::uint16_t>(place_of(given));
    };
    for (const Term& term : matrix)
      terms_.push_back(
          {column(term.p), column(term.q), factor(term.a), factor(term.q < 0 ? term.a : term.b)});
    return packed;
  }

  /// A butterfly is placed by the axes below its own, by those between that and the slowest, and by the
  /// slowest.
  InPlaceStep add_step(const FourierStep& given, int axis, bool is_backwards) {
    struct Digit {
      int base, stride, factor_stride;
    };
    const bool is_slowest = axis == layout_.rank() - 1;
    const int span = spans_[axis], between = is_slowest ? 1 : spans_.back() / (span * given.radix);
    // Twiddles depend on the axes that are transformed already, and Bluestein's kernel on all.
    const bool by_lower = !is_backwards || is_slowest;
    std::array digits{
        Digit{span, 1, by_lower ? 1 : 0}, Digit{between, span * given.radix, by_lower ? 0 : 1},
        Digit{is_slowest ? 1 : layout_.radices.back(), layout_.strides.back(), by_lower ? 0 : between}};
    if (span < slots_per_access) std::rotate(digits.begin(), digits.begin() + 2, digits.end());
    InPlaceStep step{given.radix,
                     layout_.strides[axis],
                     Divisor(given.butterflies),
                     InPlaceStep::Factors::none,
                     next_number(),
                     given.span,
                     0,
                     {Divisor(digits[0].base), Divisor(digits[1].base)}};
    for (int i = 0; i < 3; ++i)
      step.strides[i] = digits[i].stride, step.factor_strides[i] = digits[i].factor_stride;

    if (given.span > 1) {
      const bool is_small = is_small_radix(given.radix);
      step.factors = is_small ? InPlaceStep::Factors::powers : InPlaceStep::Factors::table;
      numbers_.resize(numbers_.size() + Index{given.span} * (is_small ? 1 : given.radix));
      for (int k = 0; k < given.span; ++k) {
        const int place = is_backwards ? layout_.reversed_place(k, axis + 1, spans_) / spans_[axis + 1] : k;
        for (int r = 1; r < (is_small ? 2 : given.radix); ++r)
          numbers_[step.first_factor + place + (is_small ? 0 : r * given.span)] =
              plan_.twiddles[given.input + k * (given.radix - 1) + r - 1];
      }
    } else if (is_backwards) {
      step.factors = InPlaceStep::Factors::table;
      step.factors_per_row = span;
      for (int k = 0; k < plan_.length(); ++k) numbers_.push_back(plan_.terms[given.input + k].a);
    }
    step.rotations = next_number();
    const int rotations =
        is_small_radix(given.radix) ? 0 : rows_of_rotations(given.radix) * rotations_per_row(given.radix);
    numbers_.insert(numbers_.end(), plan_.twiddles.begin() + given.rotations,
                    plan_.twiddles.begin() + given.rotations + rotations);
    return step;
  }

  const FourierPlan& plan_;
  Layout layout_;
  std::vector<int> spans_;  ///< The strides, without the padding.
  std::vector<Twiddle> numbers_;
  std::vector<PackedTerm> terms_;
};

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

}  // namespace twinkern::jobs::poisson
