/// The coarsest level is solved exactly, by a product with its inverse.
#pragma once

#include <vector>

#include "poisson/grid/visit.hpp"

namespace twinkern::jobs::poisson {

/// The equations sum_j link(i, j) (e_i - e_j) + sink(i) e_i = r_i, with the points in C order.
class DenseEquations {
 public:
  explicit DenseEquations(const Lattice& lattice);

  void link(const Site& site, Index step, double weight) {
    links_[number(site.at) * count_ + number(site.at + step)] += weight;
  }
  void sink(const Site& site, double weight) { sinks_[number(site.at)] += weight; }

  /// By columns. A point whose equation is empty, or follows from the others, is held at zero.
  std::vector<double> inverse(Executor& executor) &&;

 private:
  Index number(Index at) const { return at / lattice_.pitch * lattice_.n[2] + at % lattice_.pitch; }

  Lattice lattice_;
  Index count_;
  std::vector<double> links_, sinks_;
};

/// Calls `f(site)` on the host.
template <class F>
void for_each_site(const Lattice& lattice, const F& f) {
  for (Index line = 0; line < lattice.n[0] * lattice.n[1]; ++line) {
    for (Index x = 0; x < lattice.n[2]; ++x) f(lattice.site(line / lattice.n[1], line % lattice.n[1], x));
  }
}

#ifdef __CUDA_ARCH__
/// On small levels a GPU's time is that of a thread's waits for memory, one after another.
constexpr int loads_at_once = 8;
#else
constexpr int loads_at_once = 1;
#endif

struct SolveCoarsest {
  static constexpr bool heavy = true;

  Lattice lattice;
  const double* inverse;
  const float* source;
  float* result;

  TWINKERN_SHARED float operator()(const Site& site) const {
    const auto width = static_cast<int>(lattice.n[2]);
    const auto count = static_cast<int>(lattice.points());
    const double* row = inverse + (site.i[0] * lattice.n[1] + site.i[1]) * width + site.i[2];
    const float* line = source;
    double sum = 0;
    for (int first = 0, x = 0; first < count; first += loads_at_once) {
      double entries[loads_at_once], values[loads_at_once];
      TWINKERN_UNROLL
      for (int i = 0; i < loads_at_once; ++i) {
        const bool is_inside = first + i < count;
        entries[i] = is_inside ? row[(first + i) * count] : 0;
        values[i] = is_inside ? line[x] : 0;
        line += x + 1 == width ? lattice.pitch : 0;
        x = x + 1 == width ? 0 : x + 1;
      }
      TWINKERN_UNROLL
      for (int i = 0; i < loads_at_once; ++i) sum = fma(entries[i], values[i], sum);
    }
    return static_cast<float>(sum);
  }
  TWINKERN_SHARED void store(const Site& site, float value) const { result[site.at] = value; }
};

}  // namespace twinkern::jobs::poisson
