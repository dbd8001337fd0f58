#include "base/views.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "base/errors.hpp"

namespace twinkern {
namespace {

/// A step of `stride` bytes that may be taken up to `most` times.
struct Step {
  Index stride, most;
};

/// Whether some choice of the steps from `next` on adds up to a value in [low, high]. Steps are sorted, the
/// largest first, which leaves one or two choices at each level for the layouts that slicing produces. When
/// `budget` runs out the answer is yes.
bool reaches(const std::vector<Step>& steps, std::size_t next, Index low, Index high, int& budget) {
  if (next == steps.size()) return low <= 0 && high >= 0;
  Index rest = 0;
  for (std::size_t i = next + 1; i < steps.size(); ++i) rest += steps[i].stride * steps[i].most;
  const auto [stride, most] = steps[next];
  for (Index n = ceil_div(std::max<Index>(low - rest, 0), stride); n <= most && n * stride <= high; ++n) {
    if (--budget < 0 || reaches(steps, next + 1, low - n * stride, high - n * stride, budget)) return true;
  }
  return false;
}

}  // namespace

bool overlap(const ConstArrayView& a, const ConstArrayView& b) {
  if (a.memory != b.memory || a.memory == Memory::none || a.size() == 0 || b.size() == 0) return false;
  if (a.memory == Memory::stored) return a.data == b.data;
  const Span a_span = span_of(a);
  const Span b_span = span_of(b);
  const Index a_first = reinterpret_cast<std::intptr_t>(a.data) + a_span.first;
  const Index b_end = reinterpret_cast<std::intptr_t>(b.data) + b_span.first + b_span.bytes;
  const Index gap = b_end - a_first;
  if (gap <= 0 || gap >= a_span.bytes + b_span.bytes) return false;

  // Walk up from the bottom of one view and down from the top of the other: they overlap if they can meet.
  std::map<Index, Index, std::greater<>> by_stride;
  for (const ConstArrayView* view : {&a, &b}) {
    for (int axis = 0; axis < view->rank(); ++axis) {
      const Index stride = std::abs(view->strides[axis]) * size_of(view->dtype);
      if (stride > 0) by_stride[stride] += view->shape[axis] - 1;
    }
  }
  std::vector<Step> steps;
  steps.reserve(by_stride.size());
  for (const auto& [stride, most] : by_stride) steps.push_back({stride, most});
  int budget = 10000;
  return reaches(steps, 0, gap - size_of(a.dtype) - size_of(b.dtype) + 1, gap - 1, budget);
}

SmallVector<int, 8> axes_by_stride(const Shape& strides) {
  // An insertion sort, which finds the axes of a C-ordered array in order.
  SmallVector<int, 8> order;
  for (int axis = static_cast<int>(strides.size()) - 1; axis >= 0; --axis) {
    order.push_back(axis);
    for (int* at = &order.back(); at != order.begin() && std::abs(strides[at[-1]]) > std::abs(strides[axis]);
         --at)
      std::swap(at[-1], at[0]);
  }
  return order;
}

Index dense_bytes(const char* operation, const Shape& shape, DType dtype) {
  Index bytes = size_of(dtype);
  for (const Index extent : shape) {
    if (extent < 0) bad_value(operation, "the shape ", describe(shape), " has a negative extent");
    if (__builtin_mul_overflow(bytes, extent, &bytes)) {
      fail(Error::Kind::memory, operation, "an array ", describe(shape), " is larger than any memory");
    }
  }
  return bytes;
}

void check_view(const char* operation, const char* argument, const ConstArrayView& view) {
  if (view.shape.size() != view.strides.size()) {
    bad_value(operation, argument, " has ", view.shape.size(), " extents but ", view.strides.size(),
              " strides");
  }
  if (dense_bytes(operation, view.shape, view.dtype) == 0 || view.memory == Memory::none) return;
  if (view.data == nullptr) bad_value(operation, argument, " has no data");
  const unsigned alignment = size_of(view.dtype) / (is_complex_type(view.dtype) ? 2 : 1);
  if ((reinterpret_cast<std::uintptr_t>(view.data) & (alignment - 1)) != 0) {
    bad_value(operation, argument, " is not aligned to ", alignment, " bytes; copy it first");
  }
}

void check_real(const char* operation, const char* argument, const ConstArrayView& view) {
  check_view(operation, argument, view);
  if (is_complex_type(view.dtype)) {
    bad_type(operation, argument, " is ", name(view.dtype), "; it must hold real numbers");
  }
}

void check_same_shape(const char* operation, const char* a_name, const Shape& a, const char* b_name,
                      const Shape& b) {
  if (a == b) return;
  bad_value(operation, a_name, " is ", describe(a), " but ", b_name, " is ", describe(b),
            "; they must have the same shape");
}

void check_apart(const char* operation, const char* out_name, const ConstArrayView& out, const char* in_name,
                 const ConstArrayView& in) {
  if (overlap(out, in)) bad_value(operation, out_name, " overlaps ", in_name, "; pass a separate array");
}

bool same_elements(const ConstArrayView& a, const ConstArrayView& b) {
  if (a.data != b.data || a.memory != b.memory || a.dtype != b.dtype || a.shape != b.shape) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size());
  std::uint64_t stride = 1;  // Unsigned, because an absurd shape is refused only later.
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = static_cast<Index>(stride);
    stride *= std::max<Index>(shape[axis], 1);
  }
  return strides;
}

Shape dense_strides(const Shape& shape, const Shape& like) {
  if (like.empty() || std::count(like.begin(), like.end(), 0) > 0) return row_major_strides(shape);
  Shape strides(shape.size());
  Index stride = 1;
  for (const int axis : axes_by_stride(like)) {
    strides[axis] = stride;
    stride *= std::max<Index>(shape[axis], 1);
  }
  return strides;
}

ArraySpec dense_spec(const char* operation, const Shape& shape, DType dtype, const Shape& like) {
  dense_bytes(operation, shape, dtype);
  return {shape, dtype, dense_strides(shape, like)};
}

Span span_of(const ConstArrayView& view) {
  if (view.size() == 0) return {0, 0};
  Index first = 0;
  Index count = 1;
  for (int axis = 0; axis < view.rank(); ++axis) {
    const Index reach = view.strides[axis] * (view.shape[axis] - 1);
    first += std::min<Index>(reach, 0);
    count += std::abs(reach);
  }
  return {first * size_of(view.dtype), count * size_of(view.dtype)};
}

bool overlaps_itself(const ConstArrayView& view) {
  if (view.size() == 0) return false;
  Index covered = 1;
  for (const int axis : axes_by_stride(view.strides)) {
    if (view.shape[axis] == 1) continue;
    if (std::abs(view.strides[axis]) < covered) return true;
    covered += std::abs(view.strides[axis]) * (view.shape[axis] - 1);
  }
  return false;
}

bool is_dense(const ConstArrayView& view) {
  return span_of(view).bytes == view.size() * size_of(view.dtype) && !overlaps_itself(view);
}

Axes merged_axes(const Shape& shape, std::initializer_list<const Shape*> strides) {
  Axes axes;
  for (const int index : axes_by_stride(**strides.begin())) {
    if (shape[index] == 1) continue;
    Axis axis{shape[index]};
    bool continues = !axes.empty();
    int array = 0;
    for (const Shape* steps : strides) {
      axis.strides[array] = (*steps)[index];
      continues = continues && axis.strides[array] == axes.back().strides[array] * axes.back().extent;
      ++array;
    }
    if (continues) {
      axes.back().extent *= axis.extent;
    } else {
      axes.push_back(axis);
    }
  }
  return axes;
}

Index count_positions(const Axes& axes) {
  Index count = 1;
  for (const Axis& axis : axes) count *= axis.extent;
  return count;
}

Axis::Strides offsets_at(const Axes& axes, Index position) {
  Axis::Strides offsets = {};
  for (const Axis& axis : axes) {
    for (int array = 0; array < Axis::most_arrays; ++array)
      offsets[array] += position % axis.extent * axis.strides[array];
    position /= axis.extent;
  }
  return offsets;
}

Axis take_axis(Axes& axes, std::size_t position) {
  if (position >= axes.size()) return {};
  const Axis axis = axes[position];
  axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(position));
  return axis;
}

Axis take_longest_axis(Axes& axes) {
  const auto shorter = [](const Axis& a, const Axis& b) { return a.extent < b.extent; };
  return take_axis(axes, std::max_element(axes.begin(), axes.end(), shorter) - axes.begin());
}

}  // namespace twinkern
