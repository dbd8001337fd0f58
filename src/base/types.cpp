#include "twinkern/array.hpp"

namespace twinkern {
namespace {

struct TypeFacts {
  const char* name;
  int size;
};

constexpr TypeFacts type_facts[] = {{"bool", 1},    {"int8", 1},      {"uint8", 1},      {"int16", 2},
                                    {"uint16", 2},  {"int32", 4},     {"uint32", 4},     {"int64", 8},
                                    {"uint64", 8},  {"float16", 2},   {"bfloat16", 2},   {"float32", 4},
                                    {"float64", 8}, {"complex64", 8}, {"complex128", 16}};

}  // namespace

int size_of(DType dtype) { return type_facts[static_cast<int>(dtype)].size; }
const char* name(DType dtype) { return type_facts[static_cast<int>(dtype)].name; }

}  // namespace twinkern
