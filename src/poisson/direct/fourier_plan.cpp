#include "poisson/direct/fourier_plan.hpp"

#include <algorithm>

#include "base/elementary.hpp"
#include "poisson/direct/team.hpp"

namespace twinkern::jobs::poisson {
namespace {

/// In rising order.
std::vector<int> radices_of(Index length) {
  std::vector<int> radices;
  for (; length % 8 == 0 && length % 32 != 16; length /= 8) radices.push_back(8);
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (Index prime = 2; length > 1; prime += prime == 2 ? 1 : 2) {
    if (prime * prime > length) prime = length;
    for (; length % prime == 0; length /= prime) radices.push_back(static_cast<int>(prime));
  }
  if (radices.empty()) radices.push_back(1);
  std::ranges::sort(radices);
  return radices;
}

/// Measured with AVX-512, for lines that stay in the L2 cache.
double mixed_radix_cost(Index length) {
  double cost = 0;
  for (const int radix : radices_of(length))
    cost += radix > greatest_small_radix ? 8 + 0.6 * radix
            : radix % 2 == 1             ? 3 + 0.7 * radix
                                         : 4 + 0.3 * radix;
  return cost;
}

/// Bluestein's method makes the FFT a convolution, which takes two FFTs of a convenient length.
double bluestein_cost(Index length) {
  const Index padded = fast_length(2 * length - 1);
  return (2 * mixed_radix_cost(padded) + 3) * static_cast<double>(padded) / static_cast<double>(length);
}

/// From a radix of about 150 a CPU would gain by Bluestein's method, but tensor cores not before this.
bool needs_bluestein(Index length) { return radices_of(length).back() > 256; }

bool is_identity(const SparseMatrix& matrix) {
  for (int row = 0; row < std::ssize(matrix); ++row) {
    if (!(matrix[row].a == Twiddle{1, 0}) || matrix[row].p != row || matrix[row].q >= 0) return false;
  }
  return true;
}

Term scaled(const Term& term, const Twiddle& by) {
  return {times(term.a, by), times(term.b, by), term.p, term.q};
}

/// The widest small radix goes first, since only the first step has no twiddles.
std::vector<int> radices_in_order(Index length) {
  std::vector<int> radices = radices_of(length);
  const auto large = std::ranges::upper_bound(radices, greatest_small_radix);
  if (large != radices.begin()) std::rotate(radices.begin(), large - 1, large);
  return radices;
}

void add_rotations(int radix, std::vector<Twiddle>& table) {
  std::vector<Twiddle> rotations(radix);
  for (int k = 0; k < radix; ++k) rotations[k] = root_of_unity(-k, radix);
  for (int t = 1; t <= rows_of_rotations(radix); ++t) {
    for (int q = 0; q < rotations_per_row(radix); ++q)
      table.push_back(t <= radix / 2 ? rotations[q * t % radix] : Twiddle{-0.0, -0.0});
  }
}

/// Adds an FFT whose input is read through `matrix`.
void add_fft(FourierPlan& plan, const SparseMatrix& matrix, const std::vector<int>& radices) {
  const int length = static_cast<int>(matrix.size());
  std::vector<Twiddle>& twiddles = plan.twiddles;
  int span = 1;
  for (const int radix : radices) {
    const int butterflies = length / radix;
    plan.steps.push_back(
        {radix, span, butterflies, static_cast<int>(span == 1 ? plan.terms.size() : twiddles.size()), 0});
    for (int k = 0; span > 1 && k < span; ++k) {
      Twiddle powers[greatest_small_radix];
      raise_to_powers(root_of_unity(k, Index{span} * radix), powers);
      for (int r = 1; r < radix; ++r)
        twiddles.push_back(radix <= greatest_small_radix ? powers[r]
                                                         : root_of_unity(Index{r} * k, Index{span} * radix));
    }
    plan.steps.back().rotations = static_cast<int>(twiddles.size());
    if (!is_small_radix(radix)) add_rotations(radix, twiddles);
    span *= radix;
  }
  plan.terms.insert(plan.terms.end(), matrix.begin(), matrix.end());
}

struct HostLine : Team {
  using Value = double;
};

/// With c[j] = exp(-i pi j^2 / n), the FFT of x is c times the convolution of c x with the conjugate of c.
/// Changes `after` to read the convolution, which a forward FFT leaves in reverse order.
void add_bluestein(InstructionSet instruction_set, FourierPlan& plan, SparseMatrix before,
                   SparseMatrix& after) {
  const Index length = std::ssize(before);
  const int padded = static_cast<int>(fast_length(2 * length - 1));
  std::vector<Twiddle> chirp(length);
  SparseMatrix kernel(padded);
  for (Index j = 0; j < length; ++j) {
    chirp[j] = root_of_unity(j * j, 2 * length);
    before[j] = scaled(before[j], chirp[j]);
    kernel[j] = kernel[(padded - j) % padded] = {{chirp[j].re, -chirp[j].im}, {}, 0};
  }
  before.resize(padded);
  std::vector<int> radices = radices_in_order(padded);
  add_fft(plan, before, radices);

  std::vector<Twiddle> storage(2 * Index{padded}, Twiddle{1.0 / padded, 0});
  Exchange<Twiddle*> buffers{storage.data(), storage.data() + padded};
  const Transform of_kernel{plan.steps.data(), kernel.data(), plan.twiddles.data(), nullptr,
                            static_cast<int>(plan.steps.size())};
  cpu::with_instruction_set(instruction_set,
                            [&]() TWINKERN_INLINED { run_steps(HostLine{}, of_kernel, buffers); });
  for (int k = 0; k < padded; ++k) kernel[k] = {buffers.here[k], {}, k};
  // In this order, the second FFT can start in place from where the first has left its outputs.
  std::ranges::reverse(radices);
  add_fft(plan, kernel, radices);

  const auto redirect = [&](Twiddle& factor, int& index) {
    if (index < 0) return;
    factor = times(factor, chirp[index]);
    index = (padded - index) % padded;
  };
  for (Term& term : after) {
    redirect(term.a, term.p);
    redirect(term.b, term.q);
  }
}

}  // namespace

Twiddle root_of_unity(Index k, Index n) {
  k = (k % n + n) % n;
  const Index quarters = 4 * k / n, past = 4 * k - quarters * n;
  const auto sine_of = [&](Index part) {
    return part == n ? 1 : sine_series(pi / 2 * (static_cast<double>(part) / static_cast<double>(n)));
  };
  const double sine = sine_of(past), cosine = sine_of(n - past);
  const Twiddle turned = quarters % 2 == 0 ? Twiddle{cosine, -sine} : Twiddle{-sine, -cosine};
  return quarters < 2 ? turned : turned * -1.0;
}

double fourier_cost(Index length) {
  return needs_bluestein(length) ? bluestein_cost(length) : mixed_radix_cost(length);
}

Index fast_length(Index least) {
  const auto total = [](Index length) {
    return (mixed_radix_cost(length) + 8) * static_cast<double>(length);
  };
  const Index limit = power_of_two_above(least);
  Index best = limit;
  for (Index sevens = 1; sevens < limit; sevens *= 7) {
    for (Index fives = sevens; fives < limit; fives *= 5) {
      for (Index odd = fives; odd < limit; odd *= 3) {
        const Index length = odd * power_of_two_above(ceil_div(least, odd));
        if (length < limit && total(length) < total(best)) best = length;
      }
    }
  }
  return best;
}

Transform FourierPlan::transform() const {
  const int depth = reads_directly ? steps[0].radix : greatest_small_radix;
  return {steps.data(),
          terms.data(),
          twiddles.data(),
          terms.data() + (std::ssize(terms) - outputs),
          static_cast<int>(steps.size()),
          inputs,
          outputs,
          std::max({length(), inputs, outputs}),
          static_cast<int>(ceil_div(inputs, depth))};
}

FourierPlan plan_fourier(InstructionSet instruction_set, int inputs, SparseMatrix before,
                         SparseMatrix after) {
  FourierPlan plan{.inputs = inputs, .outputs = static_cast<int>(after.size())};
  if (const Index length = std::ssize(before); needs_bluestein(length)) {
    add_bluestein(instruction_set, plan, std::move(before), after);
  } else {
    add_fft(plan, before, radices_in_order(length));
    plan.reads_directly = is_small_radix(plan.steps[0].radix) && inputs == length && is_identity(before);
  }
  plan.terms.insert(plan.terms.end(), after.begin(), after.end());
  return plan;
}

}  // namespace twinkern::jobs::poisson
