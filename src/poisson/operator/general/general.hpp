/// The equations of any problem: graded or radial, screened, with any walls and any contrast.
#pragma once

#include "poisson/operator/general/islands.hpp"
#include "poisson/operator/operator.hpp"

namespace twinkern::jobs::poisson {

class GeneralOperator final : public Operator {
 public:
  /// Keeps nothing of the medium's arrays.
  GeneralOperator(Executor& executor, int rank, const StagedMedium& staged);

  const GeneralStencil& stencil() const { return stencil_; }
  ArrayView potential() const override;
  /// With the points beyond open faces.
  ArrayView whole_potential() const { return view_of(iterate()); }
  bool is_uniform() const override { return false; }

  std::unique_ptr<Operator> moved_to(Executor& executor) const override;
  std::unique_ptr<Levels> coarsen(Executor& executor) override;

  double set_source(Executor& executor, const ConstArrayView& f) override;
  double balance_source(Executor& executor, double source_scale) override;
  void set_guess(Executor& executor, const ConstArrayView& guess) override;
  void centre_iterate(Executor& executor) override;

  Norms find_residual(Executor& executor, float* residual, Scale scale, bool measured) const override;
  Norms find_residual(Executor& executor, double* residual, Scale scale, bool measured) const override;
  void smooth(Executor& executor, const float* source, const std::vector<float>& weights,
              Buffers<float>& correction) const override;
  void smooth(Executor& executor, const double* source, const std::vector<double>& weights,
              Buffers<double>& correction) const override;
  const double* products(Executor& executor, const float* z, const float* p, const float* r) const override;

 private:
  /// Calls `f` with the stencil as a level of that precision.
  template <class T, class F>
  auto with_level(const F& f) const {
    return with_rank(rank(), [&](auto dimensions) { return f(GeneralLevel<T, dimensions>{stencil_}); });
  }

  template <class T>
  Norms residual_in(Executor& executor, T* residual, Scale scale, bool measured) const;
  /// The leading and trailing parts of the sink and of the links along each axis.
  Index floats() const { return Index{2} * (rank() + 1) * lattice().size(); }
  void point_to_arrays();

  GeneralStencil stencil_{};
  Window window_;
  Volumes volumes_{};
  Islands islands_;
  bool has_stranded_source_ = false;
  Scratch<Interval> intervals_[3];
  Scratch<float> coefficients_;
  Scratch<double> inflow_;
};

std::unique_ptr<Levels> make_aggregated_levels(Executor& executor, const GeneralOperator& fine);

}  // namespace twinkern::jobs::poisson
