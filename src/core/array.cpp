#include "twinkern/array.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "core/errors.hpp"
#include "core/executor.hpp"
#include "core/views.hpp"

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

Index host_memory() {
  static const Index bytes = [] {
    const Index installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    Index limit = 0;
    return std::ifstream("/sys/fs/cgroup/memory.max") >> limit ? lesser(limit, installed) : installed;
  }();
  return bytes;
}

std::shared_ptr<void> allocate_host(const char* operation, Index bytes) {
  constexpr Index huge_page = 2 << 20;
  const Index alignment = bytes >= 2 * huge_page ? huge_page : 64;
  // Linux may promise more than it has, and kill the process on first use.
  void* data =
      bytes < host_memory() ? std::aligned_alloc(alignment, round_up(bytes + 1, alignment)) : nullptr;
  if (data == nullptr) {
    fail(Error::Kind::memory, operation, "out of memory: needs ", describe_bytes(static_cast<double>(bytes)),
         " more on the host; use a smaller input");
  }
  if (alignment == huge_page) madvise(data, bytes, MADV_HUGEPAGE);
  return {data, std::free};
}

Array::Array(const Shape& shape, DType dtype, Memory memory, const Context& context, const Shape& strides) {
  const char* operation = "Array";
  const Index bytes = dense_bytes(operation, shape, dtype);
  if (!strides.empty() && strides.size() != shape.size()) {
    bad_value(operation, "there are ", shape.size(), " extents but ", strides.size(), " strides");
  }
  if (memory == Memory::stored) memory = Memory::host;
  storage_ = memory == Memory::host ? allocate_host(operation, bytes)
                                    : gpu::Session(operation, context).allocate_lasting(bytes);
  view_ = {storage_.get(), dtype, shape, dense_strides(shape, strides), memory};
}

void* Array::checked_data(DType expected) const {
  if (expected != view_.dtype) bad_type("Array", "it holds ", name(view_.dtype), ", not ", name(expected));
  return view_.data;
}

}  // namespace twinkern
