#pragma once

#include <complex>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "twinkern/context.hpp"
#include "twinkern/small_vector.hpp"

namespace twinkern {

enum class DType {
  boolean,  ///< One byte. Any but 0 counts as 1.
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
};

/// Storage for the two 16-bit floating-point formats.
struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

template <class T>
constexpr DType dtype_of() {
  using U = std::remove_cv_t<T>;
  if constexpr (std::is_same_v<U, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_integral_v<U>) {
    constexpr DType by_size[] = {DType::int8, DType::int16, DType::int32, DType::int32, DType::int64};
    return static_cast<DType>(static_cast<int>(by_size[sizeof(U) / 2]) + (std::is_unsigned_v<U> ? 1 : 0));
  } else if constexpr (std::is_same_v<U, Float16>) {
    return DType::float16;
  } else if constexpr (std::is_same_v<U, BFloat16>) {
    return DType::bfloat16;
  } else if constexpr (std::is_same_v<U, float>) {
    return DType::float32;
  } else if constexpr (std::is_same_v<U, double>) {
    return DType::float64;
  } else if constexpr (std::is_same_v<U, std::complex<float>>) {
    return DType::complex64;
  } else {
    static_assert(std::is_same_v<U, std::complex<double>>, "not an element type of twinkern");
    return DType::complex128;
  }
}

constexpr int size_of(DType dtype) {
  if (dtype == DType::boolean || dtype == DType::int8 || dtype == DType::uint8) return 1;
  if (dtype == DType::int16 || dtype == DType::uint16 || dtype == DType::float16 || dtype == DType::bfloat16)
    return 2;
  if (dtype == DType::int32 || dtype == DType::uint32 || dtype == DType::float32) return 4;
  return dtype == DType::complex128 ? 16 : 8;
}

TWINKERN_API const char* name(DType dtype);

enum class Memory {
  host,
  gpu,
  stored,  ///< The view's data is a Store.
  none,    ///< The view has a shape, a type and strides but no data. Only for the functions in `infer`.
};

using Shape = SmallVector<std::int64_t, 6>;

/// Strides of a C-ordered array.
TWINKERN_API Shape row_major_strides(const Shape& shape);

/// An N-dimensional array that someone else owns. Strides count elements and may be zero or negative.
template <class Void>
struct BasicView {
  Void* data = nullptr;
  DType dtype = DType::float32;
  Shape shape;
  Shape strides;
  Memory memory = Memory::host;
  /// The CUDA device number of GPU data. A call runs on the GPU of its main input, and refuses an array on
  /// another. If empty, the data is taken to be on the GPU that the call runs on.
  std::optional<int> gpu;

  BasicView() = default;

  BasicView(Void* first, DType type, Shape extents, Shape steps, Memory where, std::optional<int> number = {})
      : data(first),
        dtype(type),
        shape(std::move(extents)),
        strides(std::move(steps)),
        memory(where),
        gpu(number) {}

  /// C order.
  template <class T>
  BasicView(T* first, const Shape& extents, Memory where = Memory::host, std::optional<int> number = {})
      : BasicView(first, dtype_of<T>(), extents, row_major_strides(extents), where, number) {}

  template <class T>
  BasicView(T* first, Shape extents, Shape steps, Memory where = Memory::host, std::optional<int> number = {})
      : BasicView(first, dtype_of<T>(), std::move(extents), std::move(steps), where, number) {}

  /// A writable view is also a readable one.
  template <class Other, class = std::enable_if_t<std::is_const_v<Void> && !std::is_const_v<Other>>>
  BasicView(const BasicView<Other>& other)
      : BasicView(other.data, other.dtype, other.shape, other.strides, other.memory, other.gpu) {}

  int rank() const { return static_cast<int>(shape.size()); }

  std::int64_t size() const {
    std::int64_t count = 1;
    for (const std::int64_t extent : shape) count *= extent;
    return count;
  }

  /// The same elements with the axes reversed.
  BasicView transposed() const {
    return {data, dtype, {shape.rbegin(), shape.rend()}, {strides.rbegin(), strides.rend()}, memory, gpu};
  }
};

using ArrayView = BasicView<void>;
using ConstArrayView = BasicView<const void>;

/// An array without its values.
///
/// For each call, a function of the same name in `infer` makes the same checks and returns the ArraySpec of
/// the result, with the strides that an Output::Allocator would get. It reads no values and uses no device.
struct ArraySpec {
  Shape shape;
  DType dtype = DType::float32;
  Shape strides;  ///< C order if empty.

  /// As an input for `infer`.
  ConstArrayView view() const {
    return {nullptr, dtype, shape, strides.empty() ? row_major_strides(shape) : strides, Memory::none};
  }
};

/// An array that is in no memory, such as one in a file. Entropy, rows and GEMV go through it piece by piece,
/// within Context::piece_bytes; the other jobs read it whole. Its functions are called on the calling thread.
struct Store {
  /// Both are called with the index of a piece's first element, and a view of the piece on the host.
  std::function<void(const Shape&, const ArrayView&)> read;
  std::function<void(const Shape&, const ConstArrayView&)> write;
  Shape chunks;  ///< The blocks that it is kept in, if any.

  /// The Store must outlive the view.
  ArrayView view(DType dtype, const Shape& shape) {
    return {this, dtype, shape, row_major_strides(shape), Memory::stored};
  }
};

/// An array that owns its elements. Copies share them.
class TWINKERN_API Array {
 public:
  Array() = default;
  /// Uninitialised and dense; C order unless `strides` gives another order of the axes.
  Array(const Shape& shape, DType dtype, Memory memory = Memory::host, const Context& context = {},
        const Shape& strides = {});

  const ArrayView& view() const { return view_; }
  operator ConstArrayView() const { return view_; }

  /// The first element. Fails if `T` is not the array's type.
  template <class T>
  T* data() const {
    return static_cast<T*>(checked_data(dtype_of<T>()));
  }

 private:
  void* checked_data(DType expected) const;

  std::shared_ptr<void> storage_;
  ArrayView view_;
};

/// One number for all points or bodies, or an array with one for each.
struct Values {
  Values(double everywhere = 0) : constant(everywhere) {}
  Values(ConstArrayView each) : array(std::move(each)) {}
  Values(const ArrayView& each) : array(each) {}
  Values(const Array& each) : array(each) {}

  double constant = 0;
  std::optional<ConstArrayView> array;
};

/// Where a result goes: into a view of the right shape and type, into an Array that the call allocates beside
/// its input, or into what an allocator returns. Allocation happens after the arguments have been checked.
struct Output {
  /// Gets the shape, the type and the strides of a dense array.
  using Allocator = std::function<ArrayView(const Shape&, DType, const Shape&)>;

  Output(ArrayView view) : target(std::move(view)) {}
  Output(Array& array) : target(&array) {}
  explicit Output(Allocator allocator) : target(std::move(allocator)) {}

  std::variant<ArrayView, Array*, Allocator> target;
};

/// Copies between any layouts and memories, converting to `to`'s type, which must be `from`'s or a
/// floating-point one.
TWINKERN_API void copy(const ConstArrayView& from, const ArrayView& to, const Context& context = {});

}  // namespace twinkern
