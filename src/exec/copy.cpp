#include "exec/copy.hpp"

#include <cstring>

#include "base/errors.hpp"
#include "base/views.hpp"
#include "exec/destination.hpp"
#include "exec/pipeline.hpp"

namespace twinkern {
namespace {

template <class To>
void copy_lines(Executor& executor, const Box& box, const CopyPass<To>& pass) {
  parallel_for(executor, box.size(), (256 << 10) / sizeof(To), [&](Index begin, Index end) {
    cpu::for_each_line(box, begin, end, [&](Index z, Index y, Index first, Index last) {
      std::memcpy(pass.to + pass.to_strides.offset(z, y, first),
                  static_cast<const To*>(pass.from) + pass.from_strides.offset(z, y, first),
                  (last - first) * sizeof(To));
    });
  });
}

/// Both views are in the same memory, which need not be that of the executor's device.
void copy_within(Executor& executor, const ConstArrayView& from, const ArrayView& to) {
  executor.check_gpu(place_of(from));
  executor.check_gpu(place_of(to));
  const auto copy_as = [&]<class To>(To) {
    for_each_box(to.shape, {&to.strides, &from.strides}, [&](const Box& box, const BoxLayouts& layouts) {
      const CopyPass<To> pass{advance(from.data, from.dtype, layouts[1].offset), from.dtype,
                              layouts[1].strides, static_cast<To*>(to.data) + layouts[0].offset,
                              layouts[0].strides};
      if (to.memory == Memory::host && from.dtype == to.dtype && to.dtype != DType::boolean && box.x >= 64 &&
          pass.from_strides.x == 1 && pass.to_strides.x == 1) {
        copy_lines(executor, box, pass);
      } else if (to.memory == Memory::host) {
        cpu::map(executor, box, pass);
      } else if constexpr (gpu::built) {
        gpu::map(executor, box, pass);
      }
    });
  };
  if (from.dtype == to.dtype && !is_complex_type(to.dtype))
    return with_unsigned_type(size_of(to.dtype), copy_as);
  with_floating_type(to.dtype, copy_as);
}

/// Whether the bytes of one view's span can simply be moved to the other's.
bool same_dense_layout(const ConstArrayView& a, ConstArrayView b) {
  b.data = a.data;
  b.memory = a.memory;
  return same_elements(a, b) && is_dense(a);
}

}  // namespace

void Executor::copy(const ConstArrayView& from, const ArrayView& to) {
  if (to.size() == 0) return;
  if (!session_ && !preferred_gpu_) preferred_gpu_ = from.memory == Memory::gpu ? from.gpu : place_of(to).gpu;
  if (from.memory == Memory::none || to.memory == Memory::none)
    bad_value(operation_, "an array has no data; only the functions in infer take such a view");
  if (from.memory == Memory::stored) return read_region(*this, from, {Shape(from.rank(), 0), from.shape}, to);
  if (to.memory == Memory::stored) return write_region(*this, from, to, {Shape(to.rank(), 0), to.shape});
  const bool on_host = from.memory == Memory::host && to.memory == Memory::host;
  if (!on_host && same_dense_layout(from, to)) {
    constexpr Index piece = 256 << 20;
    const auto [first, bytes] = span_of(from);
    for (Index done = 0; done < bytes; done += piece) {
      gpu().transfer(static_cast<const std::byte*>(from.data) + first + done,
                     static_cast<std::byte*>(to.data) + first + done, min(piece, bytes - done));
      report(0);
    }
    // With pinned host memory or another GPU, the transfer has only begun.
    if (from.memory != to.memory || (from.gpu && to.gpu && from.gpu != to.gpu)) gpu().wait();
    return;
  }
  if (from.memory == to.memory) return copy_within(*this, from, to);

  // Pack the source where it is, or move it as it is and rearrange it on arrival.
  const bool pack = !is_dense(from);
  const Memory where = pack ? from.memory : to.memory;
  const auto storage = allocate(where, dense_bytes(operation_, from.shape, from.dtype));
  ArrayView between{storage.get(), from.dtype, from.shape,
                    pack ? dense_strides(from.shape, to.strides) : from.strides, where};
  between.data = static_cast<std::byte*>(between.data) - span_of(between).first;
  copy(from, between);
  copy(between, to);
}

void copy(const ConstArrayView& from, const ArrayView& to, const Context& context) {
  const char* operation = "copy";
  check_view(operation, "from", from);
  const Destination destination(operation, "to", to, dense_spec(operation, from.shape, to.dtype),
                                place_of(to), context);
  if (from.dtype != to.dtype &&
      (is_integer(to.dtype) || (is_complex_type(from.dtype) && !is_complex_type(to.dtype)))) {
    bad_type(operation, name(from.dtype), " is not converted to ", name(to.dtype));
  }
  if (same_elements(from, to)) return;
  check_apart(operation, "to", to, "from", from);
  const ConstArrayView written = to;
  Executor executor(operation, context,
                    {.place = place_of(to), .replay_obstacle = replay_obstacle({&from, &written})});
  executor.copy(from, to);
  // Transfers move bytes as they are.
  if (to.dtype == DType::boolean && to.memory != Memory::stored) copy_within(executor, to, to);
}

}  // namespace twinkern
