#include "poisson/operator/operator.hpp"

#include "base/elementary.hpp"
#include "poisson/grid/given.hpp"
#include "poisson/operator/corrections.hpp"

namespace twinkern::jobs::poisson {
namespace {

Lattice lattice_for(const Shape& shape) {
  const Box box = as_box(shape, 1);
  return Lattice::of(box.z, box.y, box.x);
}

}  // namespace

Operator::Operator(Executor& executor, const Shape& shape, int sums)
    : shape_(shape),
      memory_(executor.memory()),
      lattice_(lattice_for(shape)),
      totals_(executor, lattice_, sums),
      iterate_(executor.scratch<double>(lattice_.size())) {}

void Operator::move_to(Executor& executor, int sums) {
  totals_ = Totals(executor, lattice_, sums);
  source_ = {};
  move_array(executor, memory_, iterate_, lattice_.size());
  memory_ = executor.memory();
}

Norms Operator::norms_of(const Totals::Sums& squares, Scale scale) {
  return {square_root(squares[0]) * scale.up, square_root(squares[1]) * 0x1p-52 * scale.up};
}

template <class T>
double Operator::correct(Executor& executor, const T* correction, Scale scale, bool measured) const {
  return totals_.ratio(executor, Correct<T>{scale.down, scale.up, correction, iterate()}, measured);
}

template double Operator::correct(Executor&, const float*, Scale, bool) const;
template double Operator::correct(Executor&, const double*, Scale, bool) const;

double Operator::relative_peak(Executor& executor, const float* first, const float* second,
                               Scale scale) const {
  const Maxima<2> peaks = find_maxima(executor, lattice_.box(), Peaks{lattice_, first, second, iterate()});
  const double change = bit_cast<double>(peaks.keys[0]) * scale.up;
  return change == 0 ? 0 : change / bit_cast<double>(peaks.keys[1]);
}

std::vector<float> chebyshev_weights(int count, double least) {
  std::vector<float> weights(count);
  for (int i = 0; i < count; ++i) {
    const double root = 1 + least / 2 - (1 - least / 2) * cosine_of_turns((2 * i + 1) / (4.0 * count));
    weights[i] = static_cast<float>(1 / root);
  }
  return weights;
}

}  // namespace twinkern::jobs::poisson
