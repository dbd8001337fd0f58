// y = A x for a 700 x 800 matrix, stored by rows and by columns.
//
// The trap: a matrix of this size as a local array overflows the stack, and in a loop unrolled by hand one
// wrong index misreads one column in every four, which a matrix of ones does not show. Here the matrix is on
// the heap, its layout is a pair of strides, and both layouts give the same bits.
#include <cstdio>
#include <vector>

#include <twinkern/gemv.hpp>

int main() {
  constexpr int rows = 700;
  constexpr int columns = 800;
  std::vector<float> by_rows(std::size_t{rows} * columns);
  std::vector<float> by_columns(by_rows.size());
  std::vector<float> x(columns);
  std::vector<int> exact(rows);
  for (int j = 0; j < columns; ++j) {
    x[j] = static_cast<float>(j % 7 - 3);
    for (int i = 0; i < rows; ++i) {
      by_rows[i * columns + j] = by_columns[j * rows + i] = static_cast<float>(i * j % 11);
      exact[i] += i * j % 11 * (j % 7 - 3);
    }
  }

  twinkern::Array y;
  twinkern::Array again;
  twinkern::gemv({by_rows.data(), {rows, columns}}, {x.data(), {columns}}, y);
  twinkern::gemv({by_columns.data(), {rows, columns}, {1, rows}}, {x.data(), {columns}}, again);

  int right = 0;
  for (int i = 0; i < rows; ++i) {
    if (y.data<float>()[i] == static_cast<float>(exact[i]) && again.data<float>()[i] == y.data<float>()[i])
      ++right;
  }
  std::printf("%d of %d elements are exact in both layouts\n", right, rows);
  return right == rows ? 0 : 1;
}
