/// The equations on an even Cartesian grid, whose coefficients follow from a small table and at most one
/// array. Without that array they are the fastest case.
#pragma once

#include "poisson/operator/assembly.hpp"
#include "poisson/operator/general/stencil.hpp"
#include "poisson/operator/operator.hpp"

namespace twinkern::jobs::poisson {

/// Up to this size a medium's cycles keep the finest coefficients, in at most 134 MB.
constexpr Index most_stored_points = 1 << 23;

class RegularOperator final : public Operator {
 public:
  /// `permittivity` and `fixed` are on the executor's device, and checked already.
  RegularOperator(Executor& executor, const Shape& shape, const PoissonOptions& options,
                  const PermittivityRange& range);

  const GridAxes& axes() const { return axes_; }
  const Equations& equations() const { return equations_; }
  bool is_uniform() const override { return equations_.resistivity == nullptr; }
  /// Float32 residuals and products are then those of these equations, which are symmetric.
  void use_stored(const std::optional<GeneralStencil>& stencil) { stored_ = stencil; }

  std::unique_ptr<Operator> moved_to(Executor& executor) const override;
  std::unique_ptr<Levels> coarsen(Executor& executor) override;

  double set_source(Executor& executor, const ConstArrayView& f) override;
  double balance_source(Executor& executor, double source_scale) override {
    return source_scale == 0 ? 0 : abs(remove_mean(executor, source_.get())) / source_scale;
  }
  void set_guess(Executor& executor, const ConstArrayView& guess) override;
  void centre_iterate(Executor& executor) override { remove_mean(executor, iterate()); }

  Norms find_residual(Executor& executor, float* residual, Scale scale, bool measured) const override;
  Norms find_residual(Executor& executor, double* residual, Scale scale, bool measured) const override;
  void smooth(Executor& executor, const float* source, const std::vector<float>& weights,
              Buffers<float>& correction) const override;
  void smooth(Executor& executor, const double* source, const std::vector<double>& weights,
              Buffers<double>& correction) const override;
  const double* products(Executor& executor, const float* z, const float* p, const float* r) const override;

 private:
  /// Calls `f(rank, varying)` with constants.
  template <class F>
  auto with_kind(const F& f) const {
    return with_rank(rank(), [&](auto dimensions) {
      return with_flag(!is_uniform(), [&](auto varies) { return f(dimensions, varies); });
    });
  }

  template <class T>
  Norms residual_in(Executor& executor, T* residual, Scale scale, bool measured) const;
  template <class T>
  void smooth_in(Executor& executor, const T* source, const std::vector<T>& weights,
                 Buffers<T>& correction) const;
  void take_faces(Executor& executor, const PoissonOptions& options);
  void take_medium(Executor& executor, const PoissonOptions& options, double greatest);
  void upload_axes(Executor& executor);
  /// Returns the sum that the values had.
  double remove_mean(Executor& executor, double* values) const;

  GridAxes axes_;
  Equations equations_;
  std::optional<GeneralStencil> stored_;
  Faces faces_{};
  Scratch<AxisPoint> points_;
  Scratch<double> face_values_[3][2], resistivity_;
};

std::unique_ptr<Levels> make_constant_levels(Executor& executor, const RegularOperator& fine);
std::unique_ptr<Levels> make_varying_levels(Executor& executor, RegularOperator& fine);

}  // namespace twinkern::jobs::poisson
