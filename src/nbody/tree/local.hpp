/// Cartesian Taylor series of the potential about a point: the local expansions of the fast multipole method,
/// as in Dehnen (2002). The softened potential is not harmonic, so no term follows from the others.
#pragma once

#include "nbody/tree/cells.hpp"

namespace twinkern::jobs::nbody {

constexpr int local_order = 5;

TWINKERN_SHARED constexpr int terms_up_to(int order) { return (order + 1) * (order + 2) * (order + 3) / 6; }
constexpr int local_terms = terms_up_to(local_order);

/// The exponents of x, y and z. Terms are numbered by their order, and then by falling powers of x and y.
struct Term {
  int power[3];

  TWINKERN_SHARED static constexpr Term numbered(int number) {
    int order = 0;
    while (terms_up_to(order) <= number) ++order;
    int z = number - terms_up_to(order - 1);
    int yz = 0;
    while (z > yz) z -= ++yz;
    return {{order - yz, yz - z, z}};
  }

  TWINKERN_SHARED constexpr int order() const { return power[0] + power[1] + power[2]; }
  TWINKERN_SHARED constexpr int first_axis() const { return power[0] > 0 ? 0 : power[1] > 0 ? 1 : 2; }
  TWINKERN_SHARED constexpr int number() const {
    return terms_up_to(order() - 1) + (power[1] + power[2]) * (power[1] + power[2] + 1) / 2 + power[2];
  }
  TWINKERN_SHARED constexpr Term raised(int axis, int by = 1) const {
    Term other = *this;
    other.power[axis] += by;
    return other;
  }
};

/// The derivatives of 1 / r at a distance of 1, by McMurchie and Davidson's recurrence. Pass `Order` makes
/// those up to that order from those of the pass before, in place and from the last down.
template <class T, int Order = 0, int Number = 0, class V>
TWINKERN_SHARED void differentiate(V (&derivatives)[local_terms], const V (&direction)[3]) {
  if constexpr (Number > 0) {
    constexpr Term term = Term::numbered(Number);
    constexpr int axis = term.first_axis();
    constexpr int lower = term.raised(axis, -1).number();
    derivatives[Number] = direction[axis] * derivatives[lower];
    if constexpr (term.power[axis] > 1) {
      constexpr int lowest = term.raised(axis, -2).number();
      derivatives[Number] = fma(V(T(term.power[axis] - 1)), derivatives[lowest], derivatives[Number]);
    }
    differentiate<T, Order, Number - 1>(derivatives, direction);
  } else {
    T factor = 1;
    for (int n = 0; n < local_order - Order; ++n) factor *= T(-2 * n - 1);
    derivatives[0] = V(factor);
    if constexpr (Order < local_order)
      differentiate<T, Order + 1, terms_up_to(Order + 1) - 1>(derivatives, direction);
  }
}

template <int Number = 0, class V>
TWINKERN_SHARED void add_terms(V (&terms)[local_terms], const V (&derivatives)[local_terms],
                               const V (&weights)[local_order + 1], const V (&moments)[6]) {
  constexpr Term term = Term::numbered(Number);
  constexpr int order = term.order();
  V sum = derivatives[Number];
  if constexpr (order + 2 <= local_order) {
    constexpr int higher[6] = {term.raised(0, 2).number(),        term.raised(1, 2).number(),
                               term.raised(2, 2).number(),        term.raised(0).raised(1).number(),
                               term.raised(0).raised(2).number(), term.raised(1).raised(2).number()};
    TWINKERN_UNROLL
    for (int k = 0; k < 6; ++k) sum = fma(moments[k], derivatives[higher[k]], sum);
  }
  terms[Number] = fma(weights[order], sum, terms[Number]);
  if constexpr (Number + 1 < local_terms) add_terms<Number + 1>(terms, derivatives, weights, moments);
}

/// The derivatives of the potential at a centre. Those of order n > 0 are multiplied by radius^(n - 1), which
/// makes them accelerations and keeps them in range.
template <class T>
struct Local {
  Body<T> centre;
  T radius;
  T terms[local_terms];

  /// Adds the field of a cell to `sums` of terms. `V` is T, or a SIMD vector of cells.
  template <class V>
  TWINKERN_SHARED void add(V (&sums)[local_terms], const Cell<V>& cell, const V& softening_squared) const {
    const Separation<V> apart(cell.centre, broadcast<V>(centre), softening_squared);
    const V root = rough_inverse_root<T>(apart.squared);
    const V direction[3] = {apart.x * root, apart.y * root, apart.z * root};
    V derivatives[local_terms];
    differentiate<T>(derivatives, direction);
    V weights[local_order + 1] = {cell.centre.mass * root, cell.centre.mass * root * root};
    TWINKERN_UNROLL
    for (int n = 2; n <= local_order; ++n) weights[n] = weights[n - 1] * (V(radius) * root);
    const V sixth = root * root * V(T(1.0 / 6));
    const V third = sixth + sixth;
    const V moments[6] = {cell.xx * sixth, cell.yy * sixth, cell.zz * sixth,
                          cell.xy * third, cell.xz * third, cell.yz * third};
    add_terms(sums, derivatives, weights, moments);
  }

  /// `V` is T, or a SIMD vector of targets.
  template <class V>
  TWINKERN_SHARED Field<V> at(const Body<V>& target) const {
    const V scale(radius > 0 ? 1 / radius : 0);
    const V offset[3] = {(target.x - V(centre.x)) * scale, (target.y - V(centre.y)) * scale,
                         (target.z - V(centre.z)) * scale};
    V powers[local_terms] = {V(T(1))};
    Field<V> field{V(terms[1]), V(terms[2]), V(terms[3]), V(T(0))};
    add_powers(field, powers, offset);
    field.potential = fma(field.potential, V(radius), V(terms[0]));
    return field;
  }

  /// The sum of the squares of the terms of the highest order.
  TWINKERN_SHARED double last_terms_squared() const {
    double sum = 0;
    TWINKERN_UNROLL_ON_GPU
    for (int k = terms_up_to(local_order - 1); k < local_terms; ++k) sum += double{terms[k]} * terms[k];
    return sum;
  }

 private:
  /// `powers` are those of the offset, over their factorials.
  template <int Number = 1, class V>
  TWINKERN_SHARED void add_powers(Field<V>& field, V (&powers)[local_terms], const V (&offset)[3]) const {
    constexpr Term term = Term::numbered(Number);
    constexpr int axis = term.first_axis();
    constexpr int lower = term.raised(axis, -1).number();
    constexpr T inverse = T(1.0 / term.power[axis]);
    const V power = powers[Number] = powers[lower] * (offset[axis] * V(inverse));
    field.potential = fma(power, V(terms[Number]), field.potential);
    if constexpr (term.order() < local_order) {
      constexpr int higher[3] = {term.raised(0).number(), term.raised(1).number(), term.raised(2).number()};
      field = {fma(power, V(terms[higher[0]]), field.x), fma(power, V(terms[higher[1]]), field.y),
               fma(power, V(terms[higher[2]]), field.z), field.potential};
    }
    if constexpr (Number + 1 < local_terms) add_powers<Number + 1>(field, powers, offset);
  }
};

}  // namespace twinkern::jobs::nbody
