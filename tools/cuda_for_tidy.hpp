/// What nvcc builds in, declared so that clang-tidy can read the kernels as C++.
#pragma once

#include <cuda_runtime.h>
#include <device_launch_parameters.h>

#undef __launch_bounds__
#define __launch_bounds__(...)

void __syncthreads();
void __syncwarp();
bool __any_sync(unsigned, bool);
int __clz(int);
int __ffs(int);
int __popc(unsigned);
unsigned __umulhi(unsigned, unsigned);

#define TWINKERN_DECLARE(name) \
  template <class T>           \
  T name

TWINKERN_DECLARE(__shfl_sync)(unsigned, T, int);
TWINKERN_DECLARE(__shfl_xor_sync)(unsigned, T, int);
TWINKERN_DECLARE(__shfl_up_sync)(unsigned, T, int);
TWINKERN_DECLARE(__shfl_down_sync)(unsigned, T, int);
TWINKERN_DECLARE(__ldg)(const T*);
TWINKERN_DECLARE(__ldcs)(const T*);
TWINKERN_DECLARE(__stcs)(T*, T);
TWINKERN_DECLARE(atomicAdd)(T*, decltype(T{}));
TWINKERN_DECLARE(atomicSub)(T*, decltype(T{}));
TWINKERN_DECLARE(atomicOr)(T*, decltype(T{}));
TWINKERN_DECLARE(atomicMax)(T*, decltype(T{}));
TWINKERN_DECLARE(atomicCAS)(T*, decltype(T{}), decltype(T{}));

template <class... Parameters>
cudaError_t cudaFuncSetAttribute(void (*)(Parameters...), cudaFuncAttribute, int) {
  return cudaSuccess;
}
template <class... Parameters>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, void (*)(Parameters...)) {
  return cudaSuccess;
}
