/// What nvcc builds in, declared so that clang-tidy can read the kernels as C++.
#pragma once

#include <cuda_runtime.h>
#include <device_launch_parameters.h>

#undef __launch_bounds__
#define __launch_bounds__(...)

void __syncthreads();
void __syncwarp();
bool __all_sync(unsigned, bool);
bool __any_sync(unsigned, bool);
unsigned __ballot_sync(unsigned, bool);
int __clz(int);
int __ffs(int);
int __popc(unsigned);
unsigned __umulhi(unsigned, unsigned);

#define _CUDA_PIPELINE_PRIMITIVES_H_
void __pipeline_memcpy_async(void*, const void*, size_t);
void __pipeline_commit();
void __pipeline_wait_prior(size_t);

#define TWINKERN_DECLARE(name) \
  template <class T>           \
  T name

TWINKERN_DECLARE(__shfl_sync)(unsigned, T, int);
TWINKERN_DECLARE(__shfl_xor_sync)(unsigned, T, int);
TWINKERN_DECLARE(__shfl_up_sync)(unsigned, T, int);
TWINKERN_DECLARE(__shfl_down_sync)(unsigned, T, int);
TWINKERN_DECLARE(__ldg)(const T*);
TWINKERN_DECLARE(__ldcg)(const T*);
TWINKERN_DECLARE(__ldcs)(const T*);
TWINKERN_DECLARE(__stcg)(T*, T);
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
