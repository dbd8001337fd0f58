/// An array of sums or fits for loops over SIMD lanes.
#pragma once

#include "cpu/instruction_sets.hpp"

namespace twinkern::cpu {

/// If `Split`, T is a struct of doubles, and each member is stored in a plane of its own, so that loads need
/// no shuffles. Otherwise it is one plain array. Members are moved one by one, since g++ vectorises no copy
/// of a struct.
template <class T, bool Split>
class Planes {
 public:
  /// `storage` has room for `capacity` values.
  TWINKERN_SHARED Planes(T* storage, Index capacity)
      : data_(reinterpret_cast<Word*>(storage)), pitch_(capacity) {}

  TWINKERN_SHARED T operator[](Index i) const {
    T value;
    for_each_member([&](int k)
                        TWINKERN_INLINED { reinterpret_cast<Word*>(&value)[k] = data_[k * pitch_ + i]; });
    return value;
  }

  TWINKERN_SHARED void set(Index i, T value) const {
    for_each_member(
        [&](int k) TWINKERN_INLINED { data_[k * pitch_ + i] = reinterpret_cast<const Word*>(&value)[k]; });
  }

  TWINKERN_SHARED Planes operator+(Index offset) const {
    Planes later = *this;
    later.data_ += offset;
    return later;
  }

 private:
  using Word = std::conditional_t<Split, double, T>;
  static constexpr int count = Split ? sizeof(T) / sizeof(double) : 1;

  template <int K = 0, class F>
  static TWINKERN_SHARED void for_each_member(const F& f) {
    f(K);
    if constexpr (K + 1 < count) for_each_member<K + 1>(f);
  }

  Word* data_;
  Index pitch_;
};

}  // namespace twinkern::cpu
