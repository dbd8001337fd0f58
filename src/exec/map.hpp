/// Passes that do the same thing at every point of a box, written once for both devices.
///
/// A pass is a struct with `TWINKERN_SHARED void operator()(Index z, Index y, Index x) const`, and a job's
/// gpu/ folder instantiates gpu::map for it. It may declare
///   static constexpr bool independent = true;   no point reads what another writes, so the CPU may vectorise
#pragma once

#include "base/views.hpp"
#include "exec/parallel.hpp"

namespace twinkern {

/// What a pass for `find_maxima` returns at each point. Anything with an order can be coded as such a key.
template <int Count>
struct Maxima {
  std::uint64_t keys[Count];

  TWINKERN_SHARED void include(const Maxima& other) {
    for (int i = 0; i < Count; ++i) keys[i] = max(keys[i], other.keys[i]);
  }
};

/// A key that orders numbers by magnitude, with infinity and then NaN on top.
TWINKERN_SHARED std::uint64_t abs_key(double x) { return bit_cast<std::uint64_t>(abs(x)); }

template <class Pass>
using MaximaOf = decltype(std::declval<Pass>()(0, 0, 0));

namespace gpu {
template <class Pass>
void map(Executor& executor, const Box& box, const Pass& pass);
template <class Pass>
void find_maxima(Executor& executor, const Box& box, const Pass& pass, MaximaOf<Pass>* maxima);
}  // namespace gpu

namespace cpu {

constexpr Index points_per_piece = 1 << 15;

inline void raise_atomically(std::uint64_t& key, std::uint64_t to) {
  std::uint64_t seen = __atomic_load_n(&key, __ATOMIC_RELAXED);
  while (seen < to &&
         !__atomic_compare_exchange_n(&key, &seen, to, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

/// Calls `line(z, y, first_x, last_x)` for the points numbered from `begin` up to `end`.
template <class Line>
TWINKERN_SHARED void for_each_line(const Box& box, Index begin, Index end, const Line& line) {
  Index x = begin % box.x;
  Index y = begin / box.x % box.y;
  Index z = begin / box.x / box.y;
  for (Index left = end - begin; left > 0; x = 0) {
    const Index count = min(left, box.x - x);
    line(z, y, x, x + count);
    left -= count;
    if (++y == box.y) {
      y = 0;
      ++z;
    }
  }
}

template <class Pass>
void map(Executor& executor, const Box& box, const Pass& shared_pass) {
  parallel_for(executor, box.size(), points_per_piece, [&](Index begin, Index end) {
    with_instruction_set(executor.instruction_set(), [&]() TWINKERN_INLINED {
      const Pass pass = shared_pass;  // A copy, which no store can alias.
      for_each_line(box, begin, end, [&](Index z, Index y, Index first, Index last) TWINKERN_INLINED {
        if constexpr (requires { Pass::independent; }) {
          TWINKERN_SIMD
          for (Index x = first; x < last; ++x) pass(z, y, x);
        } else {
          for (Index x = first; x < last; ++x) pass(z, y, x);
        }
      });
    });
  });
}

template <class Pass>
void find_maxima(Executor& executor, const Box& box, const Pass& pass, MaximaOf<Pass>* maxima) {
  parallel_for(executor, box.size(), points_per_piece, [&](Index begin, Index end) {
    MaximaOf<Pass> of_piece{};
    with_instruction_set(executor.instruction_set(), [&]() TWINKERN_INLINED {
      MaximaOf<Pass> found{};
      for_each_line(box, begin, end, [&](Index z, Index y, Index first, Index last) TWINKERN_INLINED {
        for (Index x = first; x < last; ++x) found.include(pass(z, y, x));
      });
      of_piece = found;
    });
    for (std::size_t i = 0; i < std::size(of_piece.keys); ++i)
      raise_atomically(maxima->keys[i], of_piece.keys[i]);
  });
}

}  // namespace cpu

template <class Pass>
void map(Executor& executor, const Box& box, const Pass& pass) {
  on_device(
      executor, [&](auto& e) { cpu::map(e, box, pass); }, [&](auto& e) { gpu::map(e, box, pass); });
}

/// Raises `*maxima`, which is on the executor's device, to the greatest keys that `pass` returns.
template <class Pass>
void find_maxima(Executor& executor, const Box& box, const Pass& pass, MaximaOf<Pass>* maxima) {
  on_device(
      executor, [&](auto& e) { cpu::find_maxima(e, box, pass, maxima); },
      [&](auto& e) { gpu::find_maxima(e, box, pass, maxima); });
}

/// The same for the host, which waits for them.
template <class Pass>
MaximaOf<Pass> find_maxima(Executor& executor, const Box& box, const Pass& pass) {
  const auto maxima = executor.scratch<MaximaOf<Pass>>(1);
  executor.fill_bytes(maxima.get(), 1, 0);
  find_maxima(executor, box, pass, maxima.get());
  return executor.download(maxima.get());
}

}  // namespace twinkern
