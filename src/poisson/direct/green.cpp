/// The inverse of A is the integral of exp(-t A) over all t, and exp(-t A) is a product of one heat kernel
/// for each axis. Along an open axis that is exp(-x) I_n(x) at a distance of n points, where x = 2 t /
/// spacing^2. It is cut off at the box's size and transformed, so that a periodic convolution on twice the
/// box is the open one on the box (Hockney and Eastwood, Computer Simulation Using Particles, 1981).
///
/// The integral is the trapezoidal rule in log t, with two points an octave. Its error is under 1e-11.
#include "poisson/direct/green.hpp"

#include <numbers>

#include "base/elementary.hpp"
#include "poisson/direct/basis.hpp"

namespace twinkern::jobs::poisson {
namespace {

constexpr double ratio = std::numbers::sqrt2, step = std::numbers::ln2 / 2;

double time_of(int k) { return power_of_two(k >> 1) * ((k & 1) == 1 ? ratio : 1); }

struct Time {
  double t, weight;
};

std::vector<Time> quadrature(const Separation& problem) {
  double size = 0;
  int open_axes = 0;
  for (const SeparateAxis& axis : problem.axes) {
    size = max(size, static_cast<double>(axis.points) * axis.spacing);
    open_axes += axis.is_open() ? 1 : 0;
  }
  const int first = -2 * (22 + exponent_of(6 + problem.screening));
  const int last = 2 * (44 + 2 * exponent_of(size));
  // One point stands for all those below the first, with their total weight and their mean time.
  const double below = time_of(first - 1);
  std::vector<Time> times = {{below * ratio / (ratio + 1), step * below * ratio / (ratio - 1)}};
  for (int k = first; k <= last; ++k) times.push_back({time_of(k), step * time_of(k)});
  for (Time& time : times) time.weight *= decay(problem.screening * time.t);

  // After the last time an open axis's kernel is flat across the box and falls as 1 / sqrt t. In 2D without
  // screening the integral diverges, and `set_constant` chooses the free constant.
  const double end = times.back().t;
  for (int k = last + 1; (open_axes == 3 || problem.screening > 0) && k < last + 400; ++k) {
    const double fall = open_axes == 3 ? square_root(end / time_of(k)) : 1;
    times.back().weight += step * end * fall * decay(problem.screening * time_of(k));
  }
  std::erase_if(times, [](const Time& time) { return time.weight == 0; });
  return times;
}

/// exp(-x) I_n(x) for n from 0 up to `count`, by Hankel's series. x is at least 50 and count squared.
void heat_kernel_by_series(double x, Index count, double* kernel) {
  for (Index n = 0; n < count; ++n) {
    double sum = 1;
    double term = 1;
    for (Index k = 1; abs(term) > 0x1p-56; ++k) {
      term *= static_cast<double>((2 * k - 1) * (2 * k - 1) - 4 * n * n) / (8 * static_cast<double>(k) * x);
      sum += term;
    }
    kernel[n] = sum / square_root(2 * pi * x);
  }
}

/// The same by Miller's backward recurrence for the ratios of neighbours. The kernel sums to 1 over all n.
void heat_kernel_by_recurrence(double x, Index count, double* kernel) {
  const auto reach = static_cast<Index>(13 * square_root(x)) + 30;
  double ratio = 0;
  double tail = 0;
  for (Index n = reach; n > 0; --n) {
    ratio = x / fma(x, ratio, 2 * static_cast<double>(n));
    tail = ratio * (1 + tail);
    if (n < count) kernel[n] = ratio;
  }
  kernel[0] = 1 / (1 + 2 * tail);
  for (Index n = 1; n < count; ++n)
    kernel[n] = n <= reach && kernel[n - 1] > 0x1p-100 ? kernel[n - 1] * kernel[n] : 0;
}

void heat_kernel(const SeparateAxis& axis, double t, Index count, double* kernel) {
  const double x = 2 * t / (axis.spacing * axis.spacing);
  const bool is_late = x >= max(50.0, static_cast<double>(count * count));
  (is_late ? heat_kernel_by_series : heat_kernel_by_recurrence)(x, count, kernel);
}

/// The potential of the middle point of an open axis for a unit density on it, with the screening `s`.
Complex<double> middle_impedance(const SeparateAxis& axis, Complex<double> s) {
  Complex<double> total = s * axis.spacing;
  for (int side = 0; side < 2; ++side) {
    Complex<double> admittance = admittance_beyond(axis.ends[side], s);
    for (Index i = 0; i < (axis.count - side) / 2; ++i)
      admittance = admittance_through({axis.spacing, 1 / axis.spacing, 0}, admittance, s);
    total = total + admittance;
  }
  return inverse_of(total) * axis.spacing;
}

/// In 2D, chooses the constant so that a point source has the same potential at its own point as it would in
/// the middle of multigrid's extended grid. By Parseval's theorem that is the integral of Z0 conj(Z1) / pi
/// over the frequencies, with an impedance Z for each axis. The last time's kernel is flat, so its weight
/// sets the constant.
void set_constant(const SeparateAxis& first, const SeparateAxis& second, std::vector<Time>& times) {
  double excess = 0;
  for (int k = -2 * exponent_of(times.back().t) - 40; k < 60; ++k) {
    const Complex<double> a = middle_impedance(first, {0, time_of(k)}),
                          b = middle_impedance(second, {0, time_of(k)});
    excess -= fma(a.re, b.re, a.im * b.im) * step * time_of(k) / pi;
  }
  double level = 0;
  for (const Time& time : times) {
    double peaks[2];
    heat_kernel(first, time.t, 1, &peaks[0]);
    heat_kernel(second, time.t, 1, &peaks[1]);
    level = peaks[0] * peaks[1];
    excess += time.weight * level;
  }
  times.back().weight -= excess / level;
}

/// For each time a row of the heat kernel's eigenvalues, for the modes up to the middle one.
Scratch<double> open_factors(Executor& executor, const SeparateAxis& axis, const std::vector<Time>& times) {
  const Index modes = count_modes(axis), count = axis.count, width = modes / 2 + 1;
  std::vector<double> kernels(times.size() * count);
  parallel_for(executor, std::ssize(times), max<Index>(8192 / count, 1), [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) heat_kernel(axis, times[i].t, count, &kernels[i * count]);
  });
  SparseMatrix mirror(modes), first_half(width);
  for (int n = 0; n < count; ++n) mirror[n] = mirror[(modes - n) % modes] = {{1, 0}, {}, n};
  for (int k = 0; k < width; ++k) first_half[k] = {{1, 0}, {}, k};
  const PlannedTransform planned(
      executor, std::make_shared<TransformPlan>(
                    plan_fourier(executor.instruction_set(), static_cast<int>(count), mirror, first_half)));
  const Scratch<double> staged = executor.upload(kernels);
  Scratch<double> factors = executor.scratch<double>(std::ssize(times) * width);
  planned.run(executor, {.lines = std::ssize(times),
                         .from = {staged.get(), DType::float64, 0, {count, 0, 1}},
                         .to = {factors.get(), DType::float64, 0, {width, 0, 1}}});
  return factors;
}

Scratch<double> closed_factors(Executor& executor, const SeparateAxis& axis, const std::vector<Time>& times) {
  const std::vector<double> eigenvalues = eigenvalues_of(axis);
  std::vector<double> factors;
  for (const Time& time : times) {
    for (const double eigenvalue : eigenvalues) factors.push_back(decay(eigenvalue * time.t));
  }
  return executor.upload(factors);
}

}  // namespace

GreensFunction find_greens_function(Executor& executor, const Separation& problem) {
  std::vector<Time> times = quadrature(problem);
  std::vector<const SeparateAxis*> continued;
  for (const SeparateAxis& axis : problem.axes) {
    if (!axis.ends[0].beyond.empty()) continued.push_back(&axis);
  }
  if (continued.size() == 2 && problem.screening == 0) set_constant(*continued[0], *continued[1], times);
  std::vector<double> weights(times.size());
  std::ranges::transform(times, weights.begin(), &Time::weight);
  const Scratch<double> staged_weights = executor.upload(weights);

  // The table is stored in the order of the work array.
  const SeparateAxis* axes[3] = {&problem.axes[problem.line_axis], &problem.axes[1 - problem.line_axis],
                                 &problem.axes[2]};
  Scratch<double> factors[3];
  Index widths[3];
  for (int i = 0; i < 3; ++i) {
    factors[i] = (axes[i]->is_open() ? open_factors : closed_factors)(executor, *axes[i], times);
    widths[i] = axes[i]->is_open() ? count_modes(*axes[i]) / 2 + 1 : axes[i]->count;
  }
  const Box box{widths[0], widths[1], widths[2]};
  const Scratch<double> values = executor.scratch<double>(box.size());
  map_columns(executor, box,
              SumProducts{staged_weights.get(),
                          {factors[0].get(), factors[1].get(), factors[2].get()},
                          box,
                          static_cast<int>(times.size()),
                          values.get()});
  return {{values.get(),
           {count_modes(*axes[1]), count_modes(*axes[2]), count_modes(*axes[0])},
           {axes[1]->is_open(), axes[2]->is_open(), axes[0]->is_open()},
           {box.x, 1, box.y * box.x}},
          values};
}

}  // namespace twinkern::jobs::poisson
