#include "gemv/product.hpp"
#include "reduce/gpu/reduce.cuh"

namespace twinkern::gpu {

using jobs::gemv::Product;

template struct Reduction<Product<Float16>>;
template struct Reduction<Product<BFloat16>>;
template struct Reduction<Product<float>>;
template struct Reduction<Product<double>>;
template struct Reduction<Product<Complex<float>>>;
template struct Reduction<Product<Complex<double>>>;

}  // namespace twinkern::gpu
