/// Calls on a stream that is being captured into a CUDA graph.
#include <cuda_runtime_api.h>

#include "../backends.hpp"

namespace twinkern::test {
namespace {

class Graphs : public BackendTest {
 protected:
  using Call = std::function<void(const ArrayView&, const Output&, const Context&)>;

  void SetUp() override {
    ASSERT_EQ(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), cudaSuccess);
  }
  void TearDown() override {
    if (stream_ != nullptr) cudaStreamDestroy(stream_);
  }

  /// The graph of `work`, which must have left the capture intact.
  std::shared_ptr<CUgraph_st> capture(const std::function<void(const Context&)>& work) {
    Context captured = context();
    captured.stream = stream_;
    EXPECT_EQ(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal), cudaSuccess);
    EXPECT_NO_THROW(work(captured));
    cudaGraph_t graph = nullptr;
    EXPECT_EQ(cudaStreamEndCapture(stream_, &graph), cudaSuccess);
    return {graph, cudaGraphDestroy};
  }

  /// Captures the call with its input all zeros, and replays it on each of `inputs`.
  void check_replays(const std::vector<Array>& inputs, const Call& call) {
    const ArrayView x = place(random(inputs[0].view().shape, inputs[0].view().dtype, 0, 0));
    Array expected;
    call(inputs[0].view(), expected, baseline());
    const ArrayView out = place(expected.view().shape, expected.view().dtype);
    cudaGraphExec_t replay = nullptr;
    ASSERT_EQ(
        cudaGraphInstantiate(&replay, capture([&](const Context& where) { call(x, out, where); }).get()),
        cudaSuccess);
    for (const Array& input : inputs) {
      copy(input, x);
      call(input.view(), expected, baseline());
      ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
      ASSERT_EQ(cudaGraphLaunch(replay, stream_), cudaSuccess);
      ASSERT_EQ(cudaStreamSynchronize(stream_), cudaSuccess);
      EXPECT_TRUE(same_bits(out, expected)) << name(x.dtype) << testing::PrintToString(x.shape);
    }
    cudaGraphExecDestroy(replay);
  }

  void check_refuses(const std::string& words, const std::function<void(const Context&)>& call) {
    const auto graph = capture(
        [&](const Context& where) { EXPECT_TRUE(fails(Error::Kind::value, words, [&] { call(where); })); });
    std::size_t nodes = 1;
    EXPECT_EQ(cudaGraphGetNodes(graph.get(), nullptr, &nodes), cudaSuccess);
    EXPECT_EQ(nodes, 0U);
  }

  std::vector<Array> two_inputs(const Shape& shape, DType dtype, double high) {
    return {random(shape, dtype, 0, high), random(shape, dtype, high / 4, high / 2)};
  }

 private:
  cudaStream_t stream_ = nullptr;
};

TEST_P(Graphs, RowsAndGemvReplay) {
  for (const DType dtype : {DType::int64, DType::float32, DType::float64}) {
    for (const Shape& shape : {Shape{30, 30}, Shape{3, 300001}}) {
      const auto inputs = two_inputs(shape, dtype, 100);
      // A first sample so far out that the variance is taken again.
      if (dtype == DType::float64) inputs[1].data<double>()[0] = 1e9;
      for (const auto reduce : {sum, mean, var, max}) {
        for (const bool skipna : {false, true})
          check_replays(inputs, [&](auto& x, auto& out, auto& where) {
            reduce(x, out, {-1, skipna}, where);
          });
      }
      check_replays(inputs,
                    [](auto& x, auto& out, auto& where) { detrend(x, out, {.break_points = {7}}, where); });
      check_replays(inputs, [](auto& x, auto& out, auto& where) { gemv(x, x, out, {}, where); });
    }
  }
}

TEST_P(Graphs, EntropyWithGivenBinsReplays) {
  for (const DType dtype : {DType::uint8, DType::int16, DType::int64, DType::float32, DType::float64}) {
    const auto inputs = two_inputs({260, 260}, dtype, 200);
    for (const Bins& bins : {Bins::equal(16), Bins::distinct(), Bins{Bins::Rule::equal, 3000, {{10, 90}}}}) {
      check_replays(inputs,
                    [&](auto& x, auto& out, auto& where) { local_entropy(x, 5, out, {bins}, where); });
      check_replays(inputs, [&](auto& x, auto& out, auto& where) {
        local_mutual_information(x, x.transposed(), 7, out, {.bins = bins, .mask = x}, where);
      });
    }
  }
  check_replays(two_inputs({14, 14, 14}, DType::int16, 360), [](auto& x, auto& out, auto& where) {
    local_joint_entropy(x, x.transposed(), 13, out, {}, where);
  });
  check_replays(two_inputs({12, 12}, DType::int32, 50), [](auto& x, auto& out, auto& where) {
    local_entropy(x, 301, out, {.border = Border::wrap}, where);
  });
  check_replays({random({500, 3}, DType::float32), random({500, 3}, DType::float32)},
                [](auto& x, auto& out, auto& where) { direction_bins(x, out, 100, where); });
}

TEST_P(Graphs, OtherCallsRefuseBeforeTheyUseTheStream) {
  const Array on_host = random({8, 3}, DType::float32, 0, 1);
  const ArrayView x = place(on_host);
  const ArrayView out = place({8, 3}, DType::float32);
  const ArrayView each = place(random({8}, DType::float32, 0, 1));
  Simulation simulation(x, x, each, {}, context());
  Array made;
  check_refuses("give bins", [&](const Context& where) { local_entropy(x, 3, out, {}, where); });
  check_refuses("host array", [&](const Context& where) {
    local_entropy(x, ConstArrayView(x), out, {Bins::equal(4)}, where);
  });
  check_refuses("not on the GPU", [&](const Context& where) { mean(on_host, each, {}, where); });
  check_refuses("pass its view", [&](const Context& where) { mean(x, made, {}, where); });
  check_refuses("outside the capture", [&](const Context& where) { poisson(x, out, {}, where); });
  check_refuses("outside the capture", [&](const Context& where) { gravity(x, each, out, {}, where); });
  check_refuses("outside the capture", [&](const Context& where) { simulation.run(1, 0.1, where); });
}

TWINKERN_ON_THE_GPU(Graphs);

}  // namespace
}  // namespace twinkern::test
