// The potential of a point charge in a grounded box, written as tab-separated text.
//
// The trap: Jacobi sweeps inside one launch. There is no barrier between blocks, so they read each other's
// nodes from whatever sweep those have got to, and 5,000 sweeps still leave the third digit wrong. Here the
// box is solved directly, by transforms. `twinkern poisson --plot` draws the same solution.
#include <cmath>
#include <cstdio>
#include <fstream>
#include <vector>

#include <twinkern/poisson.hpp>

int main() {
  constexpr int nodes = 66;
  constexpr double h = 1.0 / (nodes - 1);
  constexpr int charge = 33 * nodes + 33;
  std::vector<double> source(std::size_t{nodes} * nodes);
  source[charge] = 10 / (h * h);

  twinkern::Array potential;
  const twinkern::PoissonReport report =
      twinkern::poisson({source.data(), {nodes, nodes}}, potential, {.spacing = {h}});
  const double* u = potential.data<double>();

  std::ofstream file("potential.tsv");
  file.precision(17);
  for (int node = 0; node < nodes * nodes; ++node)
    file << u[node] << (node % nodes == nodes - 1 ? '\n' : '\t');

  std::printf("%.7f at the charge, residual %.1e; wrote potential.tsv\n", u[charge], report.residual);
  return file.flush() && std::abs(u[charge] - 8.233772995) < 1e-7 ? 0 : 1;
}
