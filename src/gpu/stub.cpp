/// The runtime of a build without CUDA: no Session can be opened, so no other member is ever reached.
#include "base/errors.hpp"
#include "gpu/runtime.hpp"

namespace twinkern {

HeldMemory held_memory() { return {}; }
void release_memory() {}

namespace gpu {
namespace {

[[noreturn]] void refuse(const char* operation) {
  fail(Error::Kind::device, operation, "no GPU: ", why_unavailable(), "; use the CPU");
}

}  // namespace

const std::string& why_unavailable() {
  static const std::string reason = "twinkern was built without CUDA (nvcc was not found, or turned off)";
  return reason;
}
bool started() { return false; }
DeviceProperties current_properties(const char* operation) { refuse(operation); }

CurrentDevice::CurrentDevice(std::optional<int> /*wanted*/) {}
CurrentDevice::~CurrentDevice() {}  // Not defaulted: with CUDA it is not trivial.

Session::Session(const char* operation, const Context& context, std::optional<int> preferred,
                 std::function<void(double)> report)
    : operation_(operation), stream_(context.stream), report_(std::move(report)), current_(preferred) {
  refuse(operation_);
}
Session::~Session() = default;
double Session::free_bytes() const { refuse(operation_); }
bool Session::needs_compiling() const { refuse(operation_); }
std::shared_ptr<void> Session::allocate(Index /*bytes*/) { refuse(operation_); }
std::shared_ptr<void> Session::allocate_lasting(Index /*bytes*/) const { refuse(operation_); }
void Session::transfer(const void* /*from*/, void* /*to*/, Index /*bytes*/) const { refuse(operation_); }
void Session::upload(const void* /*from*/, void* /*to*/, Index /*bytes*/) const { refuse(operation_); }
void Session::fill(void* /*data*/, Index /*bytes*/, int /*byte*/) const { refuse(operation_); }
void Session::wait() const { refuse(operation_); }
void Session::pace(double /*seconds*/, double /*fraction*/) { refuse(operation_); }

}  // namespace gpu
}  // namespace twinkern
