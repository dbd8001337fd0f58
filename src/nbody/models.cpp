/// Initial conditions: Plummer's sphere, sampled as by Aarseth, Henon and Wielen (A&A 37, 1974), and two
/// colliding discs. They are drawn by rejection, with no angles or logarithms, so they have the same bits
/// everywhere.
#include <random>

#include "base/errors.hpp"
#include "exec/executor.hpp"
#include "twinkern/nbody.hpp"

namespace twinkern {
namespace {

using Vector = std::array<double, 3>;

double squared(const Vector& v) { return v[0] * v[0] + v[1] * v[1] + v[2] * v[2]; }
Vector scaled(const Vector& v, double factor) { return {v[0] * factor, v[1] * factor, v[2] * factor}; }
Vector added(const Vector& a, const Vector& b) { return {a[0] + b[0], a[1] + b[1], a[2] + b[2]}; }

class Builder {
 public:
  Builder(const char* operation, Index count, std::uint64_t seed) : engine_(seed) {
    if (count < 0) bad_value(operation, "count is ", count, "; it must be 0 or more");
    model_ = {Array({count, 3}, DType::float64), Array({count, 3}, DType::float64),
              Array({count}, DType::float64)};
  }

  /// The standard fixes the engine's bits, but not those of its distributions.
  double uniform() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }

  /// In the unit ball, or in the unit disc of x and y. Never the centre.
  Vector inside(int dimensions) {
    for (;;) {
      Vector point{};
      for (int k = 0; k < dimensions; ++k) point[k] = 2 * uniform() - 1;
      if (squared(point) < 1 && squared(point) > 0) return point;
    }
  }

  void add(const Vector& position, const Vector& velocity, double mass) {
    std::copy_n(position.begin(), 3, model_.positions.data<double>() + 3 * count_);
    std::copy_n(velocity.begin(), 3, model_.velocities.data<double>() + 3 * count_);
    model_.masses.data<double>()[count_++] = mass;
  }

  Model centred() const {
    const double* masses = model_.masses.data<double>();
    for (double* values : {model_.positions.data<double>(), model_.velocities.data<double>()}) {
      Vector mean{};
      for (Index i = 0; i < 3 * count_; ++i) mean[i % 3] += masses[i / 3] * values[i];
      for (Index i = 0; i < 3 * count_; ++i) values[i] -= mean[i % 3];
    }
    return model_;
  }

 private:
  DefaultRounding rounding_;
  std::mt19937_64 engine_;
  Model model_;
  Index count_ = 0;
};

/// A core with four fifths of the mass, and a disc of radius 1 whose density falls as 1 / r, on circular
/// orbits.
void add_disc(Builder& builder, Index count, const Vector& centre, const Vector& drift, double tilt_sine) {
  constexpr double hole = 0.1;
  if (count == 0) return;
  const double core = count == 1 ? 0.5 : 0.4;
  builder.add(centre, drift, core);
  const double cosine = square_root(1 - tilt_sine * tilt_sine);
  const auto tilted = [&](const Vector& v) {
    return Vector{v[0], cosine * v[1] - tilt_sine * v[2], tilt_sine * v[1] + cosine * v[2]};
  };
  for (Index i = 1; i < count; ++i) {
    const double within = builder.uniform();
    const double radius = hole + (1 - hole) * within;
    const Vector point = builder.inside(2);
    const Vector out = scaled(point, 1 / square_root(squared(point)));
    const double softened = radius * radius + disc_softening * disc_softening;
    const double speed =
        radius * square_root((core + (0.5 - core) * within) / (softened * square_root(softened)));
    const Vector position = added(scaled(out, radius), {0, 0, 0.04 * (builder.uniform() - 0.5)});
    // Some random motion keeps the disc from breaking into clumps.
    const Vector velocity =
        added({-speed * out[1], speed * out[0], 0}, scaled(builder.inside(3), 0.15 * speed));
    builder.add(added(centre, tilted(position)), added(drift, tilted(velocity)),
                (0.5 - core) / static_cast<double>(count - 1));
  }
}

}  // namespace

Model plummer_sphere(std::int64_t count, std::uint64_t seed) {
  constexpr double scale_length = 3 * pi / 16;
  Builder builder("plummer_sphere", count, seed);
  for (Index i = 0; i < count; ++i) {
    // The mass within a radius is the cube of this point's length. The outermost thousandth is left out.
    const Vector point = scaled(builder.inside(3), 0.99966);
    const double depth = square_root(1 - squared(point));
    Vector of_escape{};  // The velocity, as a fraction of that of escape.
    for (double bound = 0; bound * bound * bound * square_root(bound) <= builder.uniform();
         bound = 1 - squared(of_escape))
      of_escape = builder.inside(3);
    builder.add(scaled(point, scale_length / depth), scaled(of_escape, square_root(2 * depth / scale_length)),
                1 / static_cast<double>(count));
  }
  return builder.centred();
}

Model colliding_discs(std::int64_t count, std::uint64_t seed) {
  Builder builder("colliding_discs", count, seed);
  if (count == 1) bad_value("colliding_discs", "count is 1; two discs need 2 bodies or more");
  // A parabola from 6 apart to 1.2 apart, in the sense that the discs turn.
  constexpr double start = 6;
  constexpr double closest = 1.2;
  const double across = square_root(2 * closest) / start;
  const Vector drift = {-square_root(2 / start - across * across) / 2, across / 2, 0};
  add_disc(builder, count - count / 2, {start / 2, 0, 0}, drift, 0);
  add_disc(builder, count / 2, {-start / 2, 0, 0}, scaled(drift, -1), 0.6);
  return builder.centred();
}

}  // namespace twinkern
