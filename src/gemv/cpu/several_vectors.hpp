#pragma once

#include "reduce/product.hpp"

namespace twinkern::products {

/// For one matrix at all outer positions. Returns false where it does not apply, or would be slower.
template <class T>
bool multiply_several_on_cpu(Executor& executor, const RowSet& rows, const Product<T>& op);

}  // namespace twinkern::products
