#include "twinkern/array.hpp"

namespace twinkern {

const char* name(DType dtype) {
  constexpr const char* names[] = {"bool",     "int8",    "uint8",   "int16",     "uint16",
                                   "int32",    "uint32",  "int64",   "uint64",    "float16",
                                   "bfloat16", "float32", "float64", "complex64", "complex128"};
  return names[static_cast<int>(dtype)];
}

}  // namespace twinkern
