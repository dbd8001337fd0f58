/// Checks on views, and the geometry of strided arrays.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "base/numbers.hpp"

namespace twinkern {

/// Where an array lies.
struct Place {
  Memory memory = Memory::host;
  std::optional<int> gpu;

  bool operator==(const Place&) const = default;
};

template <class Void>
Place place_of(const BasicView<Void>& view) {
  return {view.memory, view.memory == Memory::gpu ? view.gpu : std::nullopt};
}

/// Refuses a view that is not well formed. `argument` is its name in messages.
void check_view(const char* operation, const char* argument, const ConstArrayView& view);
/// Also refuses complex numbers.
void check_real(const char* operation, const char* argument, const ConstArrayView& view);
void check_same_shape(const char* operation, const char* a_name, const Shape& a, const char* b_name,
                      const Shape& b);

/// Whether two views may share memory.
bool overlap(const ConstArrayView& a, const ConstArrayView& b);
/// Refuses an output that shares memory with an input.
void check_apart(const char* operation, const char* out_name, const ConstArrayView& out, const char* in_name,
                 const ConstArrayView& in);
/// Whether two views name the same bytes, element for element.
bool same_elements(const ConstArrayView& a, const ConstArrayView& b);

/// The bytes that a dense array takes. Fails if they cannot be counted in 63 bits.
Index dense_bytes(const char* operation, const Shape& shape, DType dtype);

/// Axes from the least stride to the greatest; the last axis first among equals.
SmallVector<int, 8> axes_by_stride(const Shape& strides);

/// Strides of a dense array whose axes are ordered as those of an array with strides `like`.
Shape dense_strides(const Shape& shape, const Shape& like);

/// A dense array with its axes in that order, or in C order if `like` is empty.
ArraySpec dense_spec(const char* operation, const Shape& shape, DType dtype, const Shape& like = {});

/// The bytes from a view's lowest element to the end of its highest, relative to `data`.
struct Span {
  Index first, bytes;
};
Span span_of(const ConstArrayView& view);
/// Whether two of its elements may lie in the same place.
bool overlaps_itself(const ConstArrayView& view);
/// Whether the view covers its span without gaps or repeats.
bool is_dense(const ConstArrayView& view);

template <class Void>
Void* advance(Void* data, DType dtype, Index elements) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  return static_cast<Byte*>(data) + elements * size_of(dtype);
}

/// The part of `view` from `first` up to `last` along an axis.
template <class Void>
BasicView<Void> slice(BasicView<Void> view, int axis, Index first, Index last) {
  view.data = advance(view.data, view.dtype, first * view.strides[axis]);
  view.shape[axis] = last - first;
  return view;
}

inline Shape without_axis(const Shape& shape, int axis) {
  Shape rest;
  for (int i = 0; i < std::ssize(shape); ++i) {
    if (i != axis) rest.push_back(shape[i]);
  }
  return rest;
}

/// One axis of several arrays that are walked together.
struct Axis {
  static constexpr int most_arrays = 4;
  using Strides = std::array<Index, most_arrays>;

  Index extent = 1;
  Strides strides = {};
};
using Axes = SmallVector<Axis, 4>;

/// The axes of arrays of one shape, as few as possible: those of extent 1 are dropped, and those that every
/// array steps through evenly are merged. Sorted by the first array's stride, least first.
Axes merged_axes(const Shape& shape, std::initializer_list<const Shape*> strides);

/// Removes and returns an axis, or one of extent 1 if there is none.
Axis take_axis(Axes& axes, std::size_t position = 0);
Axis take_longest_axis(Axes& axes);

Index count_positions(const Axes& axes);
/// Each array's offset, in elements, at one of the positions in `axes`.
Axis::Strides offsets_at(const Axes& axes, Index position);

/// Calls `f(offsets)` for each position in `axes`.
template <class F>
void for_each_position(const Axes& axes, F&& f) {
  const Index count = count_positions(axes);
  for (Index position = 0; position < count; ++position) f(offsets_at(axes, position));
}

struct Box {
  Index z = 1, y = 1, x = 1;

  TWINKERN_SHARED Index size() const { return z * y * x; }
  /// With this as an array's strides, the offset of a point.
  TWINKERN_SHARED Index offset(Index at_z, Index at_y, Index at_x) const {
    return at_z * z + at_y * y + at_x * x;
  }
};

/// Where a box lies in each of the arrays that are walked together.
struct BoxLayout {
  Index offset;
  Box strides;
};
using BoxLayouts = std::array<BoxLayout, Axis::most_arrays>;

/// Calls `f(box, layouts)` for boxes that cover arrays of one shape, with x the first array's fastest axis.
template <class F>
void for_each_box(const Shape& shape, std::initializer_list<const Shape*> strides, F&& f) {
  Axes axes = merged_axes(shape, strides);
  const Axis x = take_axis(axes);
  const Axis y = take_longest_axis(axes);
  const Axis z = take_longest_axis(axes);
  for_each_position(axes, [&](const Axis::Strides& offsets) {
    BoxLayouts layouts;
    for (int i = 0; i < Axis::most_arrays; ++i)
      layouts[i] = {offsets[i], {z.strides[i], y.strides[i], x.strides[i]}};
    f(Box{z.extent, y.extent, x.extent}, layouts);
  });
}

}  // namespace twinkern
