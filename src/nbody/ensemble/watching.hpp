/// How kernels on both devices look for collisions and escapes. A Batch is that of cpu/batch.hpp or of
/// gpu/batches.cu.
#pragma once

#include "nbody/ensemble/system.hpp"

namespace twinkern::jobs::nbody {

/// Calls `f(body)` for each, on whatever threads the batch has.
template <class Batch, class F>
TWINKERN_SHARED void for_bodies(Batch& batch, const F& f) {
  batch.share([&](Index begin, Index end) TWINKERN_INLINED {
    for (Index body = begin; body < end; ++body) f(body);
  });
}

/// The least squared length on the straight line from one separation to the next.
template <class V>
TWINKERN_SHARED V closest_approach(const Vector<V>& before, const Vector<V>& now) {
  const Vector<V> back = before - now;
  const V part = -now.dot(back) / (back.squared() + V(0x1p-1000));
  return min(now.squared(), now.plus(min(max(part, V(0.0)), V(1.0)), back).squared());
}

/// The squared length of the positions or the velocities in a tangent vector.
template <class Batch, class V = typename Batch::V>
TWINKERN_SHARED V squared_slopes(const Batch& batch, int first) {
  V sum(0.0);
  for (int k = first; k < first + 3; ++k) {
    for (Index i = 0; i < batch.count; ++i) sum = fma(batch.state(k, i).slope, batch.state(k, i).slope, sum);
  }
  return sum;
}

/// `offset` is from the centre that escapes are measured from.
template <class V>
TWINKERN_SHARED auto is_astray(const Laws& laws, const Vector<V>& offset) {
  return !(offset.squared() < V(laws.escape * laws.escape));
}

/// The position or the velocity of that centre, for bodies in the caller's coordinates.
template <class Batch, class V = typename Batch::V>
TWINKERN_SHARED Vector<V> escape_centre(const Batch& batch, int first) {
  Vector<V> sum = Vector<V>::zero();
  if (batch.physics.escape == infinity || !batch.physics.external.empty() || batch.sources == 0) return sum;
  V total(0.0);
  for (Index i = 0; i < batch.sources; ++i) {
    sum = sum.plus(value_of(batch.rows(row::mass, i)), vector_at(batch.state, first, i).values());
    total = total + value_of(batch.rows(row::mass, i));
  }
  return sum * (V(1.0) / total);
}

/// Reports escapes and collisions of bodies in the caller's coordinates. `before` has three rows for the
/// positions at the last call, unless this is the `first`.
template <class Batch, class T>
TWINKERN_SHARED void watch(Batch& batch, const Rows<T>& before, bool first) {
  using V = ValueOf<T>;
  batch.share([&](Index begin, Index end) TWINKERN_INLINED {
    const auto at = [](const Rows<T>& rows, Index body)
                        TWINKERN_INLINED { return vector_at(rows, 0, body).values(); };
    const Rows<T> last = first ? batch.state : before;
    const Vector<V> centre = escape_centre(batch, History::position);
    for (Index i = begin; i < end; ++i) {
      batch.report_if(is_astray(batch.physics, at(batch.state, i) - centre), Contact::Kind::astray, i);
      for (Index j = 0; batch.physics.has_radii && j < min(i, batch.sources); ++j) {
        const V reach = value_of(batch.rows(row::radius, i)) + value_of(batch.rows(row::radius, j));
        const V closest =
            closest_approach(at(last, i) - at(last, j), at(batch.state, i) - at(batch.state, j));
        batch.report_if(closest < reach * reach, Contact::Kind::collision, i, j);
      }
    }
  });
  if (!batch.physics.has_radii) return;
  for_bodies(batch,
             [&](Index i) TWINKERN_INLINED { set_vector(before, 0, i, vector_at(batch.state, 0, i)); });
}

}  // namespace twinkern::jobs::nbody
