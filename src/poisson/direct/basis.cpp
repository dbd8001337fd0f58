/// Between walls N spacings apart the eigenvectors are cos(pi k x / N) if the low wall insulates, and
/// sin(pi k x / N) if it is grounded. The wavenumber k is whole if the walls are alike, and else half-odd
/// (Schumann and Sweet, J. Comput. Phys. 75, 1988). A periodic axis has Hartley's, cos + sin.
///
/// On cells, Makhoul's reordering (IEEE Trans. ASSP 28, 1980) makes each transform an FFT of length N. On
/// nodes, the sum of two neighbours in an eigenvector is 2 cos(pi k / 2N) times the eigenvector on the cell
/// between them, so the same FFT serves. That factor is 0 for the last mode between two insulating walls,
/// where the line is mirrored to length 2N instead.
#include "poisson/direct/basis.hpp"

#include <deque>
#include <tuple>

namespace twinkern::jobs::poisson {
namespace {

bool is_grounded(const SeparateAxis& axis, int side) { return axis.ends[side].b == 0; }
bool wraps(const SeparateAxis& axis) { return axis.periodic || axis.is_open(); }
bool is_mirrored(const SeparateAxis& axis) {
  return !wraps(axis) && axis.on_nodes && !is_grounded(axis, 0) && !is_grounded(axis, 1);
}

/// N: the length of the axis in spacings.
Index count_spacings(const SeparateAxis& axis) {
  return wraps(axis) ? count_modes(axis) : axis.points - (axis.on_nodes ? 1 : 0);
}

/// 2 k, on an axis with walls.
Index twice_wavenumber(const SeparateAxis& axis, Index mode) {
  return 2 * mode + (is_grounded(axis, 0) ? 1 : 0) + (is_grounded(axis, 1) ? 1 : 0);
}

/// The sparse matrices before and after the FFT in the forward transform, not yet normalised. A node on a
/// wall has a weight of 1/2.
struct Factors {
  SparseMatrix before, after;
};

Factors hartley_factors(const SeparateAxis& axis) {
  const int length = static_cast<int>(count_modes(axis));
  Factors factors{SparseMatrix(length), SparseMatrix(length)};
  for (int j = 0; j < axis.count; ++j) factors.before[j] = {{1, 0}, {}, j};
  for (int k = 0; k < length; ++k) factors.after[k] = {{0.5, 0.5}, {0.5, -0.5}, k, (length - k) % length};
  return factors;
}

Factors mirrored_factors(const SeparateAxis& axis) {
  const int n = static_cast<int>(count_spacings(axis));
  Factors factors{SparseMatrix(2 * Index{n}), SparseMatrix(n + 1)};
  for (int j = 0; j < 2 * n; ++j) factors.before[j] = {{1, 0}, {}, min(j, 2 * n - j)};
  for (int k = 0; k <= n; ++k) factors.after[k] = {{0.5, 0}, {}, k};
  return factors;
}

Factors makhoul_factors(const SeparateAxis& axis) {
  const int n = static_cast<int>(count_spacings(axis));
  const bool is_half_odd = is_grounded(axis, 0) != is_grounded(axis, 1);
  Factors factors{SparseMatrix(n), SparseMatrix(axis.count)};
  for (int j = 0; j < n; ++j) {
    const int cell = 2 * j < n ? 2 * j : 2 * (n - j) - 1;
    const double sign = cell % 2 == 1 && is_grounded(axis, 1) ? -1 : 1;
    const Twiddle factor = (is_half_odd ? root_of_unity(j, 2 * Index{n}) : Twiddle{1, 0}) * sign;
    const int low = cell - static_cast<int>(axis.first);
    const bool has_high = axis.on_nodes && low + 1 < axis.count;
    factors.before[j] = low < 0 ? Term{factor, {}, 0} : Term{factor, factor, low, has_high ? low + 1 : -1};
  }
  for (int mode = 0; mode < axis.count; ++mode) {
    const int twice = static_cast<int>(twice_wavenumber(axis, mode));
    const Twiddle shift = root_of_unity(twice, 8 * Index{n});
    const Twiddle phase = is_grounded(axis, 0) ? Twiddle{-shift.im, shift.re} : shift;
    const Twiddle a = phase * (axis.on_nodes ? 0.25 / shift.re : 0.5);
    factors.after[mode] = {a, {a.re, -a.im}, twice / 2 % n, (n - (twice + 1) / 2) % n};
  }
  return factors;
}

/// No column has more than two entries.
SparseMatrix transposed(const SparseMatrix& matrix, Index columns) {
  SparseMatrix result(columns);
  const auto enter = [&](int row, int column, const Twiddle& value) {
    if (column < 0) return;
    Term& term = result[column];
    (term.p < 0 ? term.a : term.b) = value;
    (term.p < 0 ? term.p : term.q) = row;
  };
  for (int row = 0; row < std::ssize(matrix); ++row) {
    enter(row, matrix[row].p, matrix[row].a);
    enter(row, matrix[row].q, matrix[row].b);
  }
  return result;
}

void scale(Term& term, double by) { term = {term.a * by, term.b * by, term.p, term.q}; }

struct BasisPlan {
  TransformPlan forward, inverse;
};

FourierPlan plan_inverse(InstructionSet instruction_set, const SeparateAxis& axis, const Factors& factors) {
  const int modes = static_cast<int>(factors.after.size());
  if (wraps(axis)) {
    // Hartley's transform is its own inverse.
    SparseMatrix identity(modes);
    for (int k = 0; k < modes; ++k) identity[k] = {{1, 0}, {}, k};
    return plan_fourier(instruction_set, modes, std::move(identity),
                        {factors.after.begin(), factors.after.begin() + axis.count});
  }
  // The FFT's matrix is symmetric, so the inverse is the transpose without the weights of the nodes.
  SparseMatrix to_points = transposed(factors.before, axis.count);
  for (int side = 0; side < 2; ++side) {
    if (axis.on_nodes && !is_grounded(axis, side)) scale(to_points[side * (axis.count - 1)], 2);
  }
  return plan_fourier(instruction_set, modes, transposed(factors.after, std::ssize(factors.before)),
                      std::move(to_points));
}

BasisPlan plan_both(InstructionSet instruction_set, const SeparateAxis& axis, Index outputs) {
  Factors factors = wraps(axis)         ? hartley_factors(axis)
                    : is_mirrored(axis) ? mirrored_factors(axis)
                                        : makhoul_factors(axis);
  FourierPlan inverse = plan_inverse(instruction_set, axis, factors);
  const Index n = count_spacings(axis);
  for (Index mode = 0; mode < std::ssize(factors.after); ++mode) {
    const bool has_unit_size = wraps(axis) || twice_wavenumber(axis, mode) % (2 * n) == 0;
    scale(factors.after[mode], (has_unit_size ? 1.0 : 2.0) / static_cast<double>(n));
  }
  factors.after.resize(outputs);
  return {TransformPlan(plan_fourier(instruction_set, static_cast<int>(axis.count), std::move(factors.before),
                                     std::move(factors.after))),
          TransformPlan(std::move(inverse))};
}

/// Planning takes longer than a GPU's solve, so each thread caches `make`'s last few results for short axes.
template <class Make>
auto remembered(const SeparateAxis& axis, Index outputs, const Make& make) {
  constexpr Index most_kept = 4, longest = 8192;
  using Key = std::tuple<Index, Index, bool, bool, bool, bool, bool>;
  using Value = decltype(make());
  thread_local std::deque<std::pair<Key, std::shared_ptr<const Value>>> latest;
  const Key key{axis.count,          outputs,       axis.periodic,
                axis.is_open(),      axis.on_nodes, is_grounded(axis, 0),
                is_grounded(axis, 1)};
  for (const auto& [known, value] : latest) {
    if (known == key) return value;
  }
  auto value = std::make_shared<const Value>(make());
  if (axis.count <= longest) latest.emplace_front(key, value);
  if (std::ssize(latest) > most_kept) latest.pop_back();
  return value;
}

}  // namespace

Index count_modes(const SeparateAxis& axis) {
  return axis.is_open() ? fast_length(2 * axis.count - 2) : axis.count;
}

std::vector<double> eigenvalues_of(const SeparateAxis& axis) {
  std::vector<double> eigenvalues = *remembered(axis, 0, [&] {
    std::vector<double> sines(count_modes(axis));
    for (Index mode = 0; mode < std::ssize(sines); ++mode)
      sines[mode] =
          root_of_unity(wraps(axis) ? 4 * mode : twice_wavenumber(axis, mode), 8 * count_spacings(axis)).im;
    return sines;
  });
  for (double& value : eigenvalues) {
    const double root = 2 * value / axis.spacing;
    value = root * root;
  }
  return eigenvalues;
}

double transform_cost(const SeparateAxis& axis) {
  constexpr double of_matrices = 8;
  // Lines that are longer than this leave the caches.
  constexpr double long_line = 4096;
  const Index length = count_spacings(axis) * (is_mirrored(axis) ? 2 : 1);
  const double stretch = static_cast<double>(length) / static_cast<double>(max<Index>(axis.count, 1));
  return (fourier_cost(length) + of_matrices) * min(stretch, 2.0) *
         max(static_cast<double>(length) / long_line, 1.0);
}

Basis plan_basis(Executor& executor, const SeparateAxis& axis, Index outputs, PlannedTransform::Use use) {
  const auto plan =
      remembered(axis, outputs, [&] { return plan_both(executor.instruction_set(), axis, outputs); });
  return {{executor, {plan, &plan->forward}, use}, {executor, {plan, &plan->inverse}, use}};
}

}  // namespace twinkern::jobs::poisson
