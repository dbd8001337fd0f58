/// The runtime of a build without CUDA: no Session can be opened, so no other member is ever reached.
#include "base/errors.hpp"
#include "gpu/runtime.hpp"

namespace twinkern::gpu {
namespace {

[[noreturn]] void refuse(const char* operation) {
  fail(Error::Kind::device, operation, "no GPU: ", why_unavailable(), "; use the CPU");
}

}  // namespace

std::string why_unavailable() {
  return "twinkern was built without CUDA (nvcc was not found, or turned off)";
}
bool started() { return false; }

Session::Session(const char* operation, const Context& context, std::function<void(double)> report)
    : operation_(operation), stream_(context.stream), report_(std::move(report)) {
  refuse(operation_);
}
Session::~Session() = default;
double Session::free_bytes() const { refuse(operation_); }
std::shared_ptr<void> Session::allocate(Index /*bytes*/) const { refuse(operation_); }
std::shared_ptr<void> Session::allocate_lasting(Index /*bytes*/) const { refuse(operation_); }
void Session::transfer(const void* /*from*/, void* /*to*/, Index /*bytes*/) const { refuse(operation_); }
void Session::fill(void* /*data*/, Index /*bytes*/, int /*byte*/) const { refuse(operation_); }
void Session::wait() const { refuse(operation_); }
void Session::pace(double /*seconds*/, double /*fraction*/) { refuse(operation_); }

}  // namespace twinkern::gpu
