#include "gpu/transfer_ring.hpp"
#include "gpu/pool.hpp"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <deque>
#include <mutex>

namespace twinkern::gpu {
namespace {

cudaStream_t stream_of(const std::shared_ptr<void>& stream) {
  return static_cast<cudaStream_t>(stream.get());
}
cudaEvent_t event_of(const std::shared_ptr<void>& event) { return static_cast<cudaEvent_t>(event.get()); }
std::byte* bytes_of(const std::shared_ptr<void>& buffer) { return static_cast<std::byte*>(buffer.get()); }

struct Buffer {
  Index bytes;
  void* data;
};

/// Pinning memory takes as long as copying it twenty times, so the latest buffers are kept for the next call.
struct IdleBuffers {
  static constexpr Index most_bytes = Index{512} << 20;

  static IdleBuffers& all() {
    static auto* const buffers = new IdleBuffers;
    return *buffers;
  }

  /// The mutex must be held.
  void shrink_to(Index most) {
    for (; bytes > most; latest_first.pop_back()) {
      bytes -= latest_first.back().bytes;
      cudaFreeHost(latest_first.back().data);
    }
  }

  std::mutex mutex;
  std::deque<Buffer> latest_first;
  Index bytes = 0;
};

}  // namespace

std::shared_ptr<void> pinned(const Session& session, Index wanted) {
  Buffer buffer{round_up(wanted, 1 << 20), nullptr};
  const auto suits = [&](const Buffer& each) {
    return each.bytes >= buffer.bytes && each.bytes <= 2 * buffer.bytes;
  };
  IdleBuffers& idle = IdleBuffers::all();
  const std::lock_guard lock(idle.mutex);
  if (const auto found = std::ranges::find_if(idle.latest_first, suits); found != idle.latest_first.end()) {
    buffer = *found;
    idle.bytes -= buffer.bytes;
    idle.latest_first.erase(found);
  } else {
    session.check(cudaHostAlloc(&buffer.data, buffer.bytes, cudaHostAllocPortable));
  }
  return {buffer.data, [buffer, &idle](void* /*data*/) {
            const std::lock_guard returning(idle.mutex);
            idle.latest_first.push_front(buffer);
            idle.bytes += buffer.bytes;
            idle.shrink_to(IdleBuffers::most_bytes);
          }};
}

Index idle_pinned_bytes() {
  const std::lock_guard lock(IdleBuffers::all().mutex);
  return IdleBuffers::all().bytes;
}

void release_pinned() {
  const std::lock_guard lock(IdleBuffers::all().mutex);
  IdleBuffers::all().shrink_to(0);
}

TransferRing::TransferRing(Session& session, Index in_bytes, Index out_bytes)
    : session_(session), in_bytes_(in_bytes), out_bytes_(out_bytes) {
  for (auto* made : {&inbound_, &outbound_}) {
    cudaStream_t stream = nullptr;
    session.check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    *made = {stream, cudaStreamDestroy};
  }
  for (Slot& slot : slots_) {
    if (in_bytes > 0) slot.host_in = pinned(session, in_bytes);
    if (out_bytes > 0) slot.host_out = pinned(session, out_bytes);
    slot.in = session.allocate(in_bytes);
    slot.out = session.allocate(out_bytes);
    for (auto* made : {&slot.sent, &slot.computed, &slot.returned}) {
      cudaEvent_t event = nullptr;
      session.check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
      *made = {event, cudaEventDestroy};
      session.check(cudaEventRecord(event, static_cast<cudaStream_t>(session.stream())));
    }
  }
}

TransferRing::~TransferRing() {
  cudaStreamSynchronize(stream_of(inbound_));
  cudaStreamSynchronize(stream_of(outbound_));
}

std::byte* TransferRing::to_fill(Index piece) {
  session_.check(cudaEventSynchronize(event_of(slots_[piece % 2].sent)));
  return bytes_of(slots_[piece % 2].host_in);
}

void TransferRing::send(Index piece) {
  const Slot& slot = slots_[piece % 2];
  session_.check(cudaStreamWaitEvent(stream_of(inbound_), event_of(slot.computed)));
  if (in_bytes_ > 0)
    session_.check(cudaMemcpyAsync(slot.in.get(), slot.host_in.get(), in_bytes_, cudaMemcpyHostToDevice,
                                   stream_of(inbound_)));
  session_.check(cudaEventRecord(event_of(slot.sent), stream_of(inbound_)));
}

TransferRing::OnDevice TransferRing::arrive(Index piece) {
  const Slot& slot = slots_[piece % 2];
  for (const auto& event : {slot.sent, slot.returned})
    session_.check(cudaStreamWaitEvent(static_cast<cudaStream_t>(session_.stream()), event_of(event)));
  return {bytes_of(slot.in), bytes_of(slot.out)};
}

void TransferRing::leave(Index piece, bool with_results) {
  const Slot& slot = slots_[piece % 2];
  session_.check(cudaEventRecord(event_of(slot.computed), static_cast<cudaStream_t>(session_.stream())));
  if (!with_results || out_bytes_ == 0) return;
  session_.check(cudaStreamWaitEvent(stream_of(outbound_), event_of(slot.computed)));
  session_.check(cudaMemcpyAsync(slot.host_out.get(), slot.out.get(), out_bytes_, cudaMemcpyDeviceToHost,
                                 stream_of(outbound_)));
  session_.check(cudaEventRecord(event_of(slot.returned), stream_of(outbound_)));
}

std::byte* TransferRing::to_empty(Index piece) {
  session_.check(cudaEventSynchronize(event_of(slots_[piece % 2].returned)));
  return bytes_of(slots_[piece % 2].host_out);
}

}  // namespace twinkern::gpu
