/// How the kernels of reduce/gpu bring elements into registers, and hold them there.
#pragma once

#include "gpu/launch.cuh"
#include "reduce/ordered_sum.hpp"

namespace twinkern::gpu {

/// The machine words of a quad, which is how it is held in registers and moved.
template <class T>
using Word = std::conditional_t<sizeof(T) == 1, unsigned, std::conditional_t<sizeof(T) == 2, uint2, uint4>>;
template <class T>
struct Words {
  Word<T> at[sizeof(Quad<T>) / sizeof(Word<T>)];
};

/// For data that is used once.
template <class T, class Loaded = Quad<T>>
__device__ __forceinline__ Loaded load_streaming(const T* from) {
  Words<T> words;
#pragma unroll
  for (unsigned i = 0; i < sizeof(words) / sizeof(Word<T>); ++i) {
    words.at[i] = __ldcs(reinterpret_cast<const Word<T>*>(from) + i);
  }
  return bit_cast<Loaded>(words);
}

template <class T>
__device__ __forceinline__ void store_streaming(T* to, const Quad<T>& quad) {
  const auto words = bit_cast<Words<T>>(quad);
#pragma unroll
  for (unsigned i = 0; i < sizeof(words) / sizeof(Word<T>); ++i) {
    __stcs(reinterpret_cast<Word<T>*>(to) + i, words.at[i]);
  }
}

/// A narrow element in a register of its own. Packing several into one would serialise their loads.
template <class T>
struct Alone {
  using Bits = std::conditional_t<sizeof(T) == 1, std::uint8_t, std::uint16_t>;

  Alone() = default;
  __device__ __forceinline__ Alone(const T& element) : value(*reinterpret_cast<const Bits*>(&element)) {}
  __device__ __forceinline__ operator T() const { return bit_cast<T>(static_cast<Bits>(value)); }

  unsigned value;
};

/// Four elements that were loaded together, or else one by one.
template <class T, bool Packed>
using Held = Quad<std::conditional_t<Packed || sizeof(T) >= 4, T, Alone<T>>>;

/// Four elements as they were loaded, which are converted when they are used. Stored is an unsigned integer
/// of their size.
template <class Stored>
struct alignas(Quad<Stored>) Unconverted {
  unsigned word[sizeof(Stored)];
};

/// Packed kernels are compiled for each size of stored element. The others find it out as they run.
template <class Op, bool Packed, class Stored>
using Four = std::conditional_t<Packed && !weighted<Op> &&
                                    (sizeof(Stored) < 4 || sizeof(Stored) < sizeof(typename Op::Element)),
                                Unconverted<Stored>, Held<Stored, Packed>>;

template <class Op, class T>
__device__ __forceinline__ typename Op::Element one_of(const Op& /*op*/, const Quad<T>& four, int k) {
  return four.at[k];
}

template <class Op, class Stored>
__device__ __forceinline__ typename Op::Element one_of(const Op& op, const Unconverted<Stored>& four, int k) {
  constexpr int per_word = 4 / sizeof(Stored);
  if constexpr (Converting<Op>) {
    return op.format.template widened<typename Op::Element, sizeof(Stored)>(four.word[k / per_word],
                                                                            k % per_word);
  } else {
    return static_cast<Stored>(four.word[k / per_word] >> (k % per_word * 8 * sizeof(Stored)));
  }
}

template <class Stored, class Op>
__host__ __device__ __forceinline__ const Stored* stored_data(const Op& op) {
  return reinterpret_cast<const Stored*>(op.data);
}

/// Has `load(data, quads)` load single elements, of whichever size they are stored in, and converts them.
template <class Op, class T, int Count, class Load>
__device__ __forceinline__ void load_singly(const Op& op, Quad<T> (&values)[Count], const Load& load) {
  if constexpr (Converting<Op>) {
    if (converts(op)) {
      Quad<unsigned> words[Count] = {};
      if constexpr (sizeof(T) == 8) {
        load(stored_data<std::uint32_t>(op), words);
      } else if (op.format.narrow_bytes == 1) {
        load(stored_data<std::uint8_t>(op), words);
      } else {
        load(stored_data<std::uint16_t>(op), words);
      }
      const auto widen = [&](auto bytes) {
#pragma unroll
        for (int i = 0; i < 4 * Count; ++i)
          values[i / 4].at[i % 4] = op.format.template widened<T, bytes()>(words[i / 4].at[i % 4]);
      };
      // Integers, of either size, take the instructions of bytes.
      if (sizeof(T) == 8 || is_integer(op.format.dtype)) {
        widen(std::integral_constant<int, 1>());
      } else {
        widen(std::integral_constant<int, 2>());
      }
      return;
    }
  }
  load(op.data, values);
}

/// Stops the compiler from keeping the float64 values that it derived from `four` until they are needed
/// again, which spills registers. threadIdx.y is always 0, but the compiler cannot know that.
template <class T>
__device__ __forceinline__ void forget_derived(T& four) {
  struct Registers {
    unsigned word[sizeof(T) / 4];
  };
  auto registers = bit_cast<Registers>(four);
#pragma unroll
  for (unsigned& word : registers.word) word ^= threadIdx.y;
  four = bit_cast<T>(registers);
}

/// `at + step`, in a way that stops the compiler from holding every multiple of the step in a register.
template <class T>
__device__ __forceinline__ T* stepped(T* at, Index step) {
  at += step;
  asm("" : "+l"(at));
  __builtin_assume(__isGlobal(at));
  return at;
}

}  // namespace twinkern::gpu
