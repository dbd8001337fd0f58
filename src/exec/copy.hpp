#pragma once

#include "exec/map.hpp"

namespace twinkern {

/// Copies a strided box into another. An integer `To` moves bits of its size, except that a true bool
/// becomes 1; any other converts.
template <class To>
struct CopyPass {
  const void* from;
  DType from_type;
  Box from_strides;
  To* to;
  Box to_strides;

  TWINKERN_SHARED void operator()(Index z, Index y, Index x) const {
    const Index at = from_strides.offset(z, y, x);
    if constexpr (std::is_same_v<To, std::uint8_t>) {
      to[to_strides.offset(z, y, x)] = min<To>(element<To>(from, at), from_type == DType::boolean ? 1 : 255);
    } else if constexpr (std::is_integral_v<To>) {
      to[to_strides.offset(z, y, x)] = element<To>(from, at);
    } else {
      to[to_strides.offset(z, y, x)] = read_as<To>(from, from_type, at);
    }
  }
};

}  // namespace twinkern
