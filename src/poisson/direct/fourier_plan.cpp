#include "poisson/direct/fourier_plan.hpp"

#include "base/elementary.hpp"
#include "poisson/direct/team.hpp"

namespace twinkern::jobs::poisson {
namespace {

/// Even radices come first: only the first step has no twiddles, and it saves the most on the widest.
std::vector<int> radices_of(Index length) {
  std::vector<int> radices;
  for (; length % 8 == 0 && length % 32 != 16; length /= 8) radices.push_back(8);
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (Index prime = 2; length > 1; prime += prime == 2 ? 1 : 2) {
    if (prime * prime > length) prime = length;
    for (; length % prime == 0; length /= prime) radices.push_back(static_cast<int>(prime));
  }
  if (radices.empty()) radices.push_back(1);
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

Term scaled(const Term& term, const Twiddle& by) {
  return {times(term.a, by), times(term.b, by), term.p, term.q};
}

struct Plan {
  std::vector<FourierStep> steps;
  SparseMatrix terms;
  std::vector<Twiddle> twiddles;

  /// Starts the plan with an FFT whose input is read through `matrix`.
  void add_fft(const SparseMatrix& matrix) {
    const int length = static_cast<int>(matrix.size());
    std::vector<Twiddle> roots(length);
    for (int k = 0; k < length; ++k)
      roots[k] =
          2 * k <= length ? root_of_unity(k, length) : Twiddle{roots[length - k].re, -roots[length - k].im};
    int span = 1;
    for (const int radix : radices_of(length)) {
      FourierStep& step = steps.emplace_back(FourierStep{radix, span, length / radix, 0, 0});
      step.input = span == 1 ? 0 : static_cast<int>(twiddles.size());
      for (int k = 0; span > 1 && k < span; ++k) {
        for (int r = 1; r < radix; ++r) twiddles.push_back(roots[r * k * (step.butterflies / span)]);
      }
      step.rotations = static_cast<int>(twiddles.size());
      for (int q = 0; radix % 2 == 1 && q <= radix / 2 + 1; ++q) {
        for (int t = 1; t <= radix / 2; ++t) {
          const Twiddle root = roots[q * t % radix * step.butterflies];
          twiddles.push_back({root.re, -root.im});
        }
      }
      span *= radix;
    }
    terms = matrix;
  }

  /// The second FFT of a plan has the length of the first, and shares its twiddles.
  void repeat_fft(const SparseMatrix& matrix) {
    std::vector<FourierStep> again = steps;
    again[0].input = static_cast<int>(terms.size());
    steps.insert(steps.end(), again.begin(), again.end());
    terms.insert(terms.end(), matrix.begin(), matrix.end());
  }
};

struct HostLine : Team {
  using Value = double;
};

/// With c[j] = exp(-i pi j^2 / n), the FFT of x is c times the convolution of c x with the conjugate of c.
/// Changes `after` to read the convolution, which a forward FFT leaves in reverse order.
void add_bluestein(Executor& executor, Plan& plan, SparseMatrix before, SparseMatrix& after) {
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
  plan.add_fft(before);

  std::vector<Twiddle> storage(2 * Index{padded}, Twiddle{1.0 / padded, 0});
  Exchange<Twiddle*> buffers{storage.data(), storage.data() + padded};
  const Transform of_kernel{plan.steps.data(), kernel.data(), plan.twiddles.data(), nullptr,
                            static_cast<int>(plan.steps.size())};
  cpu::with_instruction_set(executor.instruction_set(),
                            [&]() TWINKERN_INLINED { run_steps(HostLine{}, of_kernel, buffers); });
  for (int k = 0; k < padded; ++k) kernel[k] = {buffers.here[k], {}, k};
  plan.repeat_fft(kernel);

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
  const double mixed = mixed_radix_cost(length);
  return radices_of(length).back() <= greatest_small_radix ? mixed : min(mixed, bluestein_cost(length));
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

PlannedTransform plan_transform(Executor& executor, int inputs, SparseMatrix before, SparseMatrix after) {
  Plan plan;
  if (const Index length = std::ssize(before); fourier_cost(length) < mixed_radix_cost(length)) {
    add_bluestein(executor, plan, std::move(before), after);
  } else {
    plan.add_fft(before);
  }
  const Index last = std::ssize(plan.terms);
  plan.terms.insert(plan.terms.end(), after.begin(), after.end());
  PlannedTransform planned{{}, executor.upload(plan.steps), executor.upload(plan.terms), {}};
  if (!plan.twiddles.empty()) planned.twiddles = executor.upload(plan.twiddles);
  const int outputs = static_cast<int>(after.size());
  planned.transform = {planned.steps.get(),
                       planned.terms.get(),
                       planned.twiddles.get(),
                       planned.terms.get() + last,
                       static_cast<int>(plan.steps.size()),
                       inputs,
                       outputs,
                       std::max({plan.steps[0].radix * plan.steps[0].butterflies, inputs, outputs, 2})};
  return planned;
}

}  // namespace twinkern::jobs::poisson
