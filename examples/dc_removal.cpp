// The sum of each row, and each row less its mean.
//
// The trap: a reduction loop whose stride comes from the block's index has a stride of 0 in the first block,
// and hangs the machine. The usual repair loads the row into shared memory, and then sums it without a
// barrier after the load. Here the order of a sum depends on the row's length alone, and a row that fits on
// chip is read once.
#include <algorithm>
#include <cstdio>
#include <vector>

#include <twinkern/rows.hpp>

int main() {
  constexpr int rows = 6;
  constexpr int columns = 128;
  std::vector<float> samples(std::size_t{rows} * columns, 1);
  const twinkern::ArrayView x(samples.data(), {rows, columns});

  twinkern::Array sums;
  twinkern::Array means;
  twinkern::sum(x, sums);
  twinkern::remove_dc(x, x, {.means = means});

  bool right = std::all_of(samples.begin(), samples.end(), [](float sample) { return sample == 0; });
  for (int row = 0; row < rows; ++row) {
    std::printf("row %d: sum %g, mean %g\n", row, sums.data<float>()[row], means.data<float>()[row]);
    right = right && sums.data<float>()[row] == columns && means.data<float>()[row] == 1;
  }
  return right ? 0 : 1;
}
