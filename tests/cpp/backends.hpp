/// Tests that run on every instruction set, and on the GPU both as it is and as a small card.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <iomanip>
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

/// Empty if there is no GPU.
inline std::vector<Backend> gpu_backends() {
  if (hardware().gpu.empty()) return {};
  return {{"gpu", {.device = Device::gpu}},
          {"gpu_small", {.device = Device::gpu, .limits = {48 * 1024, false, 1e-5}}}};
}

inline std::vector<Backend> backends() {
  std::vector<Backend> all;
  int threads = 1;
  for (const InstructionSet set : hardware().instruction_sets) {
    all.push_back({name(set), {.device = Device::cpu, .threads = threads++, .instruction_set = set}});
  }
  for (const Backend& backend : gpu_backends()) all.push_back(backend);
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

/// The bytes of the elements, in C order.
inline std::vector<unsigned char> bytes_of(ConstArrayView view) {
  // A copy of bools would turn every true byte into 1.
  if (view.dtype == DType::boolean) view.dtype = DType::uint8;
  std::vector<unsigned char> bytes(view.size() * size_of(view.dtype));
  copy(view, {bytes.data(), view.dtype, view.shape, row_major_strides(view.shape), Memory::host});
  return bytes;
}

/// Compares bytes, except that any NaN equals any NaN.
inline testing::AssertionResult same_bits(const ConstArrayView& a, const ConstArrayView& b) {
  if (a.dtype != b.dtype || a.shape != b.shape)
    return testing::AssertionFailure() << "the types or shapes differ";
  const auto left = bytes_of(a);
  const auto right = bytes_of(b);
  if (left == right) return testing::AssertionSuccess();
  const auto left_numbers = numbers_of(a);
  const auto right_numbers = numbers_of(b);
  const std::size_t parts = a.dtype >= DType::complex64 ? 2 : 1;
  const std::size_t size = size_of(a.dtype) / parts;
  for (std::size_t i = 0; i < left_numbers.size() * parts; ++i) {
    const auto is_nan = [&](const auto& numbers) {
      return std::isnan(i % parts == 0 ? numbers[i / parts].real() : numbers[i / parts].imag());
    };
    if (std::memcmp(&left[i * size], &right[i * size], size) == 0 ||
        (is_nan(left_numbers) && is_nan(right_numbers)))
      continue;
    return testing::AssertionFailure() << "element " << i / parts << " is " << std::setprecision(17)
                                       << left_numbers[i / parts] << " against " << right_numbers[i / parts];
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

#define TWINKERN_ON_THE_GPU(Suite)                                       \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Suite);                  \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::ValuesIn(gpu_backends()), \
                           [](const auto& each) { return each.param.name; })

}  // namespace twinkern::test
