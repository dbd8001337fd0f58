/// What nvcc builds in, declared so that clang-tidy can read the kernels as C++.
#pragma once

#include <cuda_runtime.h>
#include <device_launch_parameters.h>

#undef __launch_bounds__
#define __launch_bounds__(...)
#define __noinline__

void __syncthreads();
int __syncthreads_and(int);
int __syncthreads_or(int);
void __syncwarp(unsigned = 0);
unsigned __activemask();
unsigned __match_any_sync(unsigned, unsigned);
bool __all_sync(unsigned, bool);
bool __any_sync(unsigned, bool);
unsigned __ballot_sync(unsigned, bool);
int __clz(int);
int __clzll(long long);
int __ffs(int);
unsigned atomicInc(unsigned*, unsigned);
void __threadfence();
int __popc(unsigned);
unsigned __umulhi(unsigned, unsigned);
unsigned __byte_perm(unsigned, unsigned, unsigned);
unsigned __dp2a_lo(unsigned, unsigned, unsigned);
unsigned __dp4a(unsigned, unsigned, unsigned);
unsigned __funnelshift_l(unsigned, unsigned, unsigned);
unsigned __funnelshift_lc(unsigned, unsigned, unsigned);
unsigned __funnelshift_r(unsigned, unsigned, unsigned);
int __double2int_rd(double);
double __hiloint2double(int, int);
bool __isGlobal(const void*);
size_t __cvta_generic_to_global(const void*);
size_t __cvta_generic_to_shared(const void*);
void* __cvta_global_to_generic(size_t);
void* __cvta_shared_to_generic(size_t);

namespace cooperative_groups {
struct Group {
  void sync() const;
};
Group this_grid();
}  // namespace cooperative_groups

#define _CUDA_PIPELINE_PRIMITIVES_H_
void __pipeline_memcpy_async(void*, const void*, size_t);
void __pipeline_commit();
void __pipeline_wait_prior(size_t);

#define TWINKERN_DECLARE(name) \
  template <class T>           \
  T name

TWINKERN_DECLARE(__shfl_sync)(unsigned, T, int, int = 32);
TWINKERN_DECLARE(__shfl_xor_sync)(unsigned, T, int);
TWINKERN_DECLARE(__shfl_up_sync)(unsigned, T, int);
TWINKERN_DECLARE(__shfl_down_sync)(unsigned, T, int);
TWINKERN_DECLARE(__ldg)(const T*);
TWINKERN_DECLARE(__ldcg)(const T*);
TWINKERN_DECLARE(__ldcs)(const T*);
TWINKERN_DECLARE(__ldcv)(const T*);
TWINKERN_DECLARE(__hfma2)(T, T, T);
TWINKERN_DECLARE(__stcg)(T*, T);
TWINKERN_DECLARE(__stcs)(T*, T);
TWINKERN_DECLARE(atomicAdd)(T*, decltype(T{}));
TWINKERN_DECLARE(atomicSub)(T*, decltype(T{}));
TWINKERN_DECLARE(atomicOr)(T*, decltype(T{}));
TWINKERN_DECLARE(atomicMin)(T*, decltype(T{}));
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
