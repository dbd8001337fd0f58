#include "reduce/gpu/reduce.cuh"
#include "reduce/product.hpp"

namespace twinkern::gpu {

using products::Product;

template struct Reduction<Product<Float16>>;
template struct Reduction<Product<BFloat16>>;
template struct Reduction<Product<float>>;
template struct Reduction<Product<double>>;
template struct Reduction<Product<Complex<float>>>;
template struct Reduction<Product<Complex<double>>>;

}  // namespace twinkern::gpu
