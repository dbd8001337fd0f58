#pragma once

#include <cstddef>
#include <memory>

#include "gpu/runtime.hpp"

namespace twinkern::gpu {

/// Host memory that kernels can use too. It is kept for the next call.
std::shared_ptr<void> pinned(const Session& session, Index wanted);

/// Carries numbered pieces to the card and their results back, through pinned memory and on streams of its
/// own, so that both copies overlap the session's kernels. Neighbouring numbers use different buffers.
class TransferRing {
 public:
  TransferRing(Session& session, Index in_bytes, Index out_bytes);
  TransferRing(const TransferRing&) = delete;
  TransferRing& operator=(const TransferRing&) = delete;
  ~TransferRing();

  /// In the order in which a piece goes through them. The two that return host memory wait until it is ready.
  std::byte* to_fill(Index piece);
  void send(Index piece);
  struct OnDevice {
    std::byte *in, *out;
  };
  OnDevice arrive(Index piece);
  void leave(Index piece, bool with_results);
  std::byte* to_empty(Index piece);

 private:
  struct Slot {
    std::shared_ptr<void> host_in, host_out, in, out;
    std::shared_ptr<void> sent, computed, returned;  ///< Events.
  };

  Session& session_;
  Index in_bytes_, out_bytes_;
  std::shared_ptr<void> inbound_, outbound_;
  Slot slots_[2];
};

}  // namespace twinkern::gpu
