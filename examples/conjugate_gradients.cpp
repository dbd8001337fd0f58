// Solves A x = b by conjugate gradients, where A is the sparse five-point Laplacian of a 100 x 100 grid.
//
// The trap: conjugate gradients amplifies rounding, so two devices that sum in different orders soon take
// different iterates and stop at different counts. Here the CPU and, if there is one, the GPU agree in every
// bit.
#include <cmath>
#include <cstdio>
#include <vector>

#include <twinkern/gemv.hpp>

namespace tk = twinkern;

constexpr int side = 100;
constexpr int size = side * side;

/// Returns every iterate. The vectors stay on the host, and the products are formed on the context's device.
std::vector<std::vector<double>> solve(const tk::SparseMatrix& matrix, const std::vector<double>& b,
                                       const tk::Context& context) {
  const tk::SparseOperator a(matrix, context);  // Checked, and copied to the device, only once.
  const auto dot = [&](const std::vector<double>& u, const std::vector<double>& v) {
    double sum = 0;
    tk::dot({u.data(), {size}}, {v.data(), {size}}, tk::ArrayView(&sum, {}), {}, context);
    return sum;
  };
  std::vector<double> x(size), residual = b, direction = b, product(size);
  std::vector<std::vector<double>> iterates;
  double squared = dot(residual, residual);
  for (const double enough = 1e-24 * squared; squared > enough && iterates.size() < size;) {
    tk::gemv(a, {direction.data(), {size}}, tk::ArrayView(product.data(), {size}), {}, context);
    const double step = squared / dot(direction, product);
    for (int i = 0; i < size; ++i) {
      x[i] += step * direction[i];
      residual[i] -= step * product[i];
    }
    const double previous = squared;
    squared = dot(residual, residual);
    for (int i = 0; i < size; ++i) direction[i] = residual[i] + squared / previous * direction[i];
    iterates.push_back(x);
  }
  return iterates;
}

int main() {
  std::vector<double> values;
  std::vector<int> columns, starts{0};
  for (int i = 0; i < size; ++i) {
    for (const int j : {i - side, i - 1, i, i + 1, i + side}) {
      if (j < 0 || j >= size || (j / side != i / side && j % side != i % side)) continue;
      values.push_back(j == i ? 4 : -1);
      columns.push_back(j);
    }
    starts.push_back(static_cast<int>(values.size()));
  }
  const tk::SparseMatrix a(size, size, {values.data(), {starts.back()}}, {columns.data(), {starts.back()}},
                           {starts.data(), {size + 1}});

  std::vector<double> exact(size), b(size);
  for (int i = 0; i < size; ++i) exact[i] = i * 7 % 13;
  tk::gemv(a, {exact.data(), {size}}, tk::ArrayView(b.data(), {size}));

  const bool has_gpu = tk::hardware().why_no_gpu.empty();
  const auto on_cpu = solve(a, b, {.device = tk::Device::cpu});
  const auto again =
      has_gpu ? solve(a, b, {.device = tk::Device::gpu})
              : solve(a, b, {.device = tk::Device::cpu, .instruction_set = tk::InstructionSet::portable});
  double error = 0;
  for (int i = 0; i < size; ++i) error = std::fmax(error, std::fabs(on_cpu.back()[i] - exact[i]));
  std::printf("%zu iterations to an error of %.1e; %s takes %s iterates\n", on_cpu.size(), error,
              has_gpu ? "the GPU" : "there is no GPU, and the portable code",
              on_cpu == again ? "the same" : "other");
  return error < 1e-8 && on_cpu == again ? 0 : 1;
}
