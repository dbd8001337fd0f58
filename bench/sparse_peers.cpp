/// cuSPARSE as a solver would use it: descriptors, buffer and preprocessing are kept between products.
#include <cuda_runtime_api.h>
#include <cusparse.h>

namespace {

constexpr double one = 1, zero = 0;
constexpr cusparseSpMVAlg_t algorithms[] = {CUSPARSE_SPMV_CSR_ALG1, CUSPARSE_SPMV_CSR_ALG2};

cusparseHandle_t handle = nullptr;

/// The latest that each algorithm was prepared for.
struct Plan {
  cusparseSpMatDescr_t a = nullptr;
  cusparseDnVecDescr_t x = nullptr, y = nullptr;
  void* buffer = nullptr;
} plans[2];

}  // namespace

extern "C" {

int cusparse_prepare(long algorithm, long size, long entries, int* starts, int* indices, double* values,
                     double* x, double* y) {
  Plan& plan = plans[algorithm];
  if (plan.a != nullptr) {
    cusparseDestroySpMat(plan.a);
    cusparseDestroyDnVec(plan.x);
    cusparseDestroyDnVec(plan.y);
    cudaFree(plan.buffer);
  }
  plan = {};
  int status = handle == nullptr ? cusparseCreate(&handle) : 0;
  status |= cusparseCreateCsr(&plan.a, size, size, entries, starts, indices, values, CUSPARSE_INDEX_32I,
                              CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_64F);
  status |= cusparseCreateDnVec(&plan.x, size, x, CUDA_R_64F);
  status |= cusparseCreateDnVec(&plan.y, size, y, CUDA_R_64F);
  size_t bytes = 0;
  status |= cusparseSpMV_bufferSize(handle, CUSPARSE_OPERATION_NON_TRANSPOSE, &one, plan.a, plan.x, &zero,
                                    plan.y, CUDA_R_64F, algorithms[algorithm], &bytes);
  status |= cudaMalloc(&plan.buffer, bytes + 1);
  if (status != 0) return status;
  return cusparseSpMV_preprocess(handle, CUSPARSE_OPERATION_NON_TRANSPOSE, &one, plan.a, plan.x, &zero,
                                 plan.y, CUDA_R_64F, algorithms[algorithm], plan.buffer);
}

int cusparse_multiply(long algorithm) {
  const Plan& plan = plans[algorithm];
  return cusparseSpMV(handle, CUSPARSE_OPERATION_NON_TRANSPOSE, &one, plan.a, plan.x, &zero, plan.y,
                      CUDA_R_64F, algorithms[algorithm], plan.buffer);
}
}
