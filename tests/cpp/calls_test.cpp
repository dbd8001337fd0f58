/// What holds for a call of any job: its arrays, its errors, its progress and its surroundings.
#include <cfenv>
#include <set>
#include <thread>

#include "backends.hpp"

namespace twinkern::test {
namespace {

class Calls : public BackendTest {};

TEST_P(Calls, CopiesBetweenAnyLayoutsAndMemories) {
  const Array values = random({3, 5, 2, 7}, DType::int16, -500, 500);
  for (const Layout from : layouts) {
    for (const Layout to : layouts) {
      const ArrayView converted = place(values.view().shape, DType::float32, to);
      copy(place(values, from), converted);
      EXPECT_EQ(to_host<double>(converted), to_host<double>(values));
    }
  }
}

TEST_P(Calls, ComputesOnDataInTheOtherMemory) {
  const Array x = random({6, 300}, DType::float32);
  Array expected;
  detrend(x, expected, {}, baseline());
  const Array host_out({6, 300}, DType::float32);
  detrend(x, host_out.view(), {}, context());
  const ArrayView own_out = place({6, 300}, DType::float32, Layout::reversed_with_gaps);
  detrend(place(x, Layout::unaligned), own_out, {}, baseline());
  EXPECT_TRUE(same_bits(host_out, expected));
  EXPECT_TRUE(same_bits(own_out, expected));
}

TEST_P(Calls, AnArrayMayBeReplacedByItsOwnResult) {
  Array x = random({4, 5000}, DType::float64);
  Array expected;
  mean(x, expected, {}, baseline());
  mean(x, x, {}, context());
  EXPECT_TRUE(same_bits(x, expected));
}

TEST_P(Calls, IgnoresAndRestoresTheCallersRounding) {
  const Array x = random({64, 9000}, DType::float32, 0, 1e-38);
  Array expected;
  mean(x, expected, {}, baseline());
  const ArrayView placed = place(x);
  std::fenv_t saved;
  std::fegetenv(&saved);
  std::fesetround(FE_UPWARD);
#ifdef __x86_64__
  constexpr unsigned flush_subnormals = 0x8040;
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | flush_subnormals);
#endif
  Array found;
  // A new thread has workers of its own, which inherit its rounding.
  std::thread([&] {
    mean(placed, found, {}, context());
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
  }).join();
  std::fesetenv(&saved);
  EXPECT_TRUE(same_bits(found, expected));
  EXPECT_GT(to_host<float>(found)[0], 4e-39F);
}

TEST_P(Calls, ProgressCanStopACall) {
  struct Stop {};
  Context watched = context();
  std::vector<double> fractions;
  watched.progress = [&](double fraction) {
    fractions.push_back(fraction);
    if (fractions.size() == 3) throw Stop{};
  };
  const Array f = random({300, 300}, DType::float32);
  Array u;
  EXPECT_THROW(
      poisson(f, u, {.method = PoissonMethod::jacobi, .tol = 0, .max_iterations = 1'000'000'000}, watched),
      Stop);
  EXPECT_TRUE(std::is_sorted(fractions.begin(), fractions.end()));
  EXPECT_EQ(u.view().data, nullptr);
}

TEST_P(Calls, WorksAgainAfterRunningOutOfMemory) {
  const float one = 1;
  Array result;
  const ConstArrayView vast(place({&one, {1}}).data, DType::float32, {1 << 22, 1 << 22}, {0, 0}, memory());
  EXPECT_TRUE(fails(Error::Kind::memory, "GB more", [&] { remove_dc(vast, result, {}, context()); }));
  sum({&one, {1}}, result, {}, context());
  EXPECT_EQ(result.data<float>()[0], 1);
}

TEST_P(Calls, RefusesBadOutputsAndLeavesThemAlone) {
  const Array values = random({4, 6}, DType::float32);
  const ArrayView x = place(values);
  ArrayView first_row = x;
  first_row.shape = {4};
  first_row.strides = {1};
  ArrayView repeated = place({4}, DType::float32);
  repeated.strides = {0};
  EXPECT_TRUE(fails(Error::Kind::value, "out overlaps x", [&] { sum(x, first_row, {}, context()); }));
  EXPECT_TRUE(fails(Error::Kind::value, "overlap each other", [&] { sum(x, repeated, {}, context()); }));
  EXPECT_TRUE(fails(Error::Kind::value, "out is 4x6 but the result is of length 4",
                    [&] { sum(x, x, {}, context()); }));
  EXPECT_TRUE(
      fails(Error::Kind::type, "out is float64", [&] { sum(x, place({4}, DType::float64), {}, context()); }));
  EXPECT_TRUE(fails(Error::Kind::value, "axis is 2", [&] { remove_dc(x, x, {2}, context()); }));
  EXPECT_TRUE(same_bits(x, values));
}

TWINKERN_ON_EVERY_BACKEND(Calls);

TEST(SameBits, SeesWhatADoubleWouldRoundAway) {
  const Index large[] = {(Index{1} << 60) + 1, Index{1} << 60};
  const float others[] = {0.0F, -0.0F, NAN, -NAN};
  EXPECT_FALSE(same_bits({large, {1}}, {large + 1, {1}}));
  EXPECT_FALSE(same_bits({others, {1}}, {others + 1, {1}}));
  EXPECT_TRUE(same_bits({others + 2, {1}}, {others + 3, {1}}));
}

TEST(Overlap, IsFoundExactly) {
  std::mt19937 engine(1);
  std::vector<float> memory(400);
  const auto between = [&](int low, int high) {
    return Index{std::uniform_int_distribution(low, high)(engine)};
  };
  int overlapping = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const Shape shape = {between(1, 4), between(1, 4)};
    const ArrayView from(&memory[200 + between(-20, 20)], shape, {between(-15, 15), between(-4, 4)});
    const ArrayView to(&memory[200], shape, {between(13, 15), between(1, 3)});
    std::set<const float*> read;
    bool overlaps = false;
    const auto address = [&](const ArrayView& view, Index i) {
      return static_cast<float*>(view.data) + i / shape[1] * view.strides[0] + i % shape[1] * view.strides[1];
    };
    for (Index i = 0; i < to.size(); ++i) read.insert(address(from, i));
    for (Index i = 0; i < to.size(); ++i) overlaps = overlaps || read.contains(address(to, i));
    if (from.data == to.data) continue;
    overlapping += overlaps ? 1 : 0;
    ASSERT_EQ(static_cast<bool>(fails(Error::Kind::value, "overlaps", [&] { copy(from, to); })), overlaps);
  }
  EXPECT_GT(overlapping, 500);
}

TEST(Devices, AskingForAMissingGpuFails) {
  const float one = 1;
  Array result;
  const Context missing{.device = Device::gpu, .gpu = 1000};
  EXPECT_TRUE(fails(Error::Kind::device, hardware().gpu.empty() ? "no GPU" : "cudaErrorInvalidDevice", [&] {
    sum({&one, {1}}, result, {}, missing);
  }));
}

}  // namespace
}  // namespace twinkern::test
