/// A kernel in a module of its own, which shows what code the build has for a GPU without compiling the rest.
#include <cuda_runtime.h>

#include "gpu/runtime.hpp"

namespace twinkern::gpu {
namespace {

__global__ void probe_kernel() {}

}  // namespace

bool Session::needs_compiling() const {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, probe_kernel));
#ifdef TWINKERN_ONLY_PTX_FOR_75
  if (attributes.ptxVersion == 75) return true;
#endif
  return attributes.ptxVersion != attributes.binaryVersion;
}

}  // namespace twinkern::gpu
