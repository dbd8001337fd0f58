#pragma once

#include <functional>

#include "base/numbers.hpp"

namespace twinkern::cpu {

/// Calls `body(piece, on_caller)` for each piece from 0 up to `pieces`, on the calling thread and up to
/// `threads - 1` others. If a call throws, no more pieces are begun and the first exception is passed on.
void run_pieces(int threads, Index pieces, const std::function<void(Index, bool)>& body);

}  // namespace twinkern::cpu
