/// Tests that run on every instruction set, and on the GPU both as it is and as a small card.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "twinkern/twinkern.hpp"

namespace twinkern::test {

using Index = std::int64_t;

struct Backend {
  std::string name;
  Context context;

  friend void PrintTo(const Backend& backend, std::ostream* stream) { *stream << backend.name; }
};

inline std::vector<Backend> backends() {
  std::vector<Backend> all;
  int threads = 1;
  for (const InstructionSet set : hardware().instruction_sets) {
    all.push_back({name(set), {.device = Device::cpu, .threads = threads++, .instruction_set = set}});
  }
  if (!hardware().gpu.empty()) {
    all.push_back({"gpu", {.device = Device::gpu}});
    all.push_back({"gpu_small", {.device = Device::gpu, .limits = {48 * 1024, false, 1e-5}}});
  }
  return all;
}

/// The backend whose bits all others must have.
inline Context baseline() { return {.device = Device::cpu, .threads = 1}; }

template <class T>
std::vector<T> to_host(const ConstArrayView& view) {
  std::vector<T> values(view.size());
  copy(view, {values.data(), view.shape});
  return values;
}

inline std::vector<std::complex<double>> numbers_of(const ConstArrayView& view) {
  return to_host<std::complex<double>>(view);
}

/// Any NaN equals any NaN.
inline testing::AssertionResult same_bits(const ConstArrayView& a, const ConstArrayView& b) {
  if (a.dtype != b.dtype || a.shape != b.shape)
    return testing::AssertionFailure() << "the types or shapes differ";
  const auto left = numbers_of(a);
  const auto right = numbers_of(b);
  const auto same = [](double x, double y) {
    return (x == y && std::signbit(x) == std::signbit(y)) || (std::isnan(x) && std::isnan(y));
  };
  for (std::size_t i = 0; i < left.size(); ++i) {
    if (!same(left[i].real(), right[i].real()) || !same(left[i].imag(), right[i].imag())) {
      return testing::AssertionFailure() << "element " << i << " is " << left[i] << " against " << right[i];
    }
  }
  return testing::AssertionSuccess();
}

template <class Call>
testing::AssertionResult fails(Error::Kind kind, const std::string& words, const Call& call) {
  try {
    call();
  } catch (const Error& error) {
    if (error.kind() == kind && std::string(error.what()).find(words) != std::string::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the error was: " << error.what();
  }
  return testing::AssertionFailure() << "there was no error";
}

/// How an array lies in memory.
enum class Layout { c_order, fortran_order, unaligned, reversed_with_gaps };
constexpr Layout layouts[] = {Layout::c_order, Layout::fortran_order, Layout::unaligned,
                              Layout::reversed_with_gaps};

class BackendTest : public testing::TestWithParam<Backend> {
 protected:
  static const Context& context() { return GetParam().context; }
  static Memory memory() { return context().device == Device::gpu ? Memory::gpu : Memory::host; }

  /// An array in the backend's own memory, so that its kernels meet the layout.
  ArrayView place(const Shape& shape, DType dtype, Layout layout = Layout::c_order) {
    Shape outer = shape;
    if (!shape.empty() && layout == Layout::unaligned) outer.back() += 1;
    if (!shape.empty() && layout == Layout::reversed_with_gaps) outer.back() *= 2;
    if (layout == Layout::fortran_order) outer.assign(shape.rbegin(), shape.rend());
    ArrayView view = arrays_.emplace_back(outer, dtype, memory()).view();
    if (layout == Layout::fortran_order) return view.transposed();
    if (view.size() > 0 && !shape.empty() && layout != Layout::c_order) {
      view.data = static_cast<char*>(view.data) +
                  (layout == Layout::unaligned ? 1 : outer.back() - 1) * size_of(dtype);
      view.strides.back() = layout == Layout::unaligned ? 1 : -2;
    }
    view.shape = shape;
    return view;
  }

  ArrayView place(const ConstArrayView& values, Layout layout = Layout::c_order) {
    ArrayView view = place(values.shape, values.dtype, layout);
    copy(values, view);
    return view;
  }

  /// Uniform between `low` and `high`, on the host. Integers are rounded down.
  Array random(const Shape& shape, DType dtype, double low = -1, double high = 1) {
    Array array(shape, dtype);
    std::uniform_real_distribution<double> draw(low, high);
    std::vector<std::complex<double>> values(array.view().size());
    for (auto& value : values) value = {draw(engine), draw(engine)};
    if (dtype >= DType::complex64) {
      copy({values.data(), shape}, array.view());
    } else if (dtype >= DType::float16) {
      copy({reinterpret_cast<const double*>(values.data()), shape}, array.view());
    } else {
      for (std::size_t i = 0; i < values.size(); ++i) {
        const auto whole = static_cast<std::int64_t>(std::floor(values[i].real()));
        std::memcpy(static_cast<char*>(array.view().data) + i * size_of(dtype), &whole, size_of(dtype));
      }
    }
    return array;
  }

  std::mt19937 engine{1};

 private:
  std::vector<Array> arrays_;
};

#define TWINKERN_ON_EVERY_BACKEND(Suite)                             \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::ValuesIn(backends()), \
                           [](const auto& each) { return each.param.name; })

}  // namespace twinkern::test
