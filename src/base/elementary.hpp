/// Elementary functions from + - * /, sqrt and fma alone. A maths library's differ between machines in the
/// last bit; these are within a few units of it and the same everywhere.
#pragma once

#include "base/numbers.hpp"

namespace twinkern {

/// s (1 + x/3 + x^2/5 + ...): atanh s for x = s^2, and atan s for x = -s^2. For |s| up to 0.2.
TWINKERN_SHARED double odd_series(double s, double x) {
  double sum = 0;
  for (int odd = 25; odd > 1; odd -= 2) sum = (sum + 1.0 / odd) * x;
  return fma(sum, s, s);
}

/// For a positive normal number. Exact at powers of two.
TWINKERN_SHARED double binary_logarithm(double x) {
  const int exponent = exponent_of(x * 0x1.6a09e667f3bcdp-1) + 1;
  const double near_one = x * power_of_two(-exponent);
  const double s = (near_one - 1) / (near_one + 1);
  return fma(odd_series(s, s * s), 2.8853900817779268, static_cast<double>(exponent));  // 2 / ln 2
}

/// The direction of (x, y), anticlockwise from the x axis, in turns from 0 to 1. Exact at multiples of an
/// eighth.
TWINKERN_SHARED double turns_of(double x, double y) {
  const double far = max(abs(x), abs(y));
  double slope = far == 0 ? 0 : min(abs(x), abs(y)) / far;
  double turns = 0.125;
  if (slope < 1) {
    for (int halvings = 0; halvings < 2; ++halvings) slope /= 1 + square_root(fma(slope, slope, 1.0));
    turns = odd_series(slope, -slope * slope) * (2 / pi);
  }
  if (abs(y) > abs(x)) turns = 0.25 - turns;
  if (x < 0) turns = 0.5 - turns;
  return y < 0 ? 1 - turns : turns;
}

/// The sine of an angle of at most a quarter turn either way, in radians.
TWINKERN_SHARED double sine_series(double angle) {
  double sine = 1;
  for (int odd = 25; odd > 1; odd -= 2) sine = fma(sine, -angle * angle / (odd * (odd - 1)), 1.0);
  return sine * angle;
}

/// The cosine of an angle in turns.
TWINKERN_SHARED double cosine_of_turns(double turns) {
  return sine_series(2 * pi * (0.25 - abs(turns - round_down(turns + 0.5))));
}

/// exp(-x) for x of 0 or more. It is 0 where it would be under 2^-100.
TWINKERN_SHARED double decay(double x) {
  const double halvings = round_down(x * 1.4426950408889634 + 0.5);  // 1 / ln 2
  const double rest = fma(halvings, 0.6931471805599453, -x);
  double sum = 1;
  TWINKERN_UNROLL
  for (int k = 14; k > 0; --k) sum = fma(sum, rest / k, 1.0);
  const double found = sum * power_of_two(-static_cast<int>(min(101.0, halvings)));
  return halvings <= 100 ? found : 0;
}

}  // namespace twinkern
