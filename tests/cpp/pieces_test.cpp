/// Calls that go through their arrays piece by piece have the bits of those that do not.
#include <array>
#include <deque>

#include "backends.hpp"

namespace twinkern::test {
namespace {

class Pieces : public BackendTest {
 protected:
  static Context tight() {
    Context limited = context();
    limited.piece_bytes = 1 << 20;
    limited.limits.memory_bytes = 2 << 20;
    return limited;
  }

  /// A Store that is an array.
  ArrayView stored(const Array& array, const Shape& chunks = {}) {
    const auto part = [array](const Shape& start, const Shape& shape) {
      ArrayView view = array.view();
      for (int axis = 0; axis < view.rank(); ++axis) {
        EXPECT_TRUE(start[axis] >= 0 && start[axis] + shape[axis] <= view.shape[axis]);
        view.data = static_cast<char*>(view.data) + start[axis] * view.strides[axis] * size_of(view.dtype);
      }
      view.shape = shape;
      return view;
    };
    const auto read = [this, part](const Shape& start, const ArrayView& piece) {
      largest_read = std::max(largest_read, piece.size() * size_of(piece.dtype));
      copy(part(start, piece.shape), piece, baseline());
    };
    const auto write = [part](const Shape& start, const ConstArrayView& piece) {
      copy(piece, part(start, piece.shape), baseline());
    };
    return stores_.emplace_back(Store{read, write, chunks}).view(array.view().dtype, array.view().shape);
  }

  /// `call(in, out, context)` passes its inputs through `in`.
  template <class Call>
  void check(const Call& call) {
    const auto same = [](const Array& array) { return array.view(); };
    Array expected;
    call(same, expected, baseline());
    const Array found(expected.view().shape, expected.view().dtype);
    call([&](const Array& array) { return stored(array, Shape(array.view().rank(), 1 + engine() % 2 * 23)); },
         stored(found), tight());
    EXPECT_TRUE(same_bits(found, expected));
    EXPECT_LT(largest_read, 1 << 19);
    if (memory() == Memory::host) return;
    Array streamed;
    call(same, streamed, tight());
    EXPECT_TRUE(same_bits(streamed, expected));
  }

  Index largest_read = 0;

 private:
  std::deque<Store> stores_;
};

TEST_P(Pieces, OfSeveralAxesPolynomialsAndMovingMeans) {
  const Array x = random({70, 9, 600}, DType::float32);
  for (const ReducedAxes& axes : {ReducedAxes{0, 2}, ReducedAxes::all(), ReducedAxes(1)}) {
    check([&](auto in, const Output& out, const Context& where) {
      stddev(in(x), out, {.axis = axes, .keepdims = true}, where);
    });
  }
  for (const Shape& shape : {Shape{16385, 12}, Shape{40, 5000}}) {
    const Array signals = random(shape, DType::int16, -1000, 3000);
    const Array times = random({shape[0]}, DType::float64);
    check([&](auto in, const Output& out, const Context& where) {
      detrend(in(signals), out, {.axis = 0, .break_points = {7}, .order = 3, .times = times}, where);
    });
    check([&](auto in, const Output& out, const Context& where) {
      remove_dc(in(signals), out, {.axis = 0, .window = 30}, where);
    });
  }
}

TEST_P(Pieces, OfRows) {
  int number = 0;
  // Ends of 1 and of 129 samples, after a whole number of segments.
  for (const Shape& shape :
       {Shape{131073}, Shape{32897, 5}, Shape{3, 70000}, Shape{1100, 130}, Shape{7, 2100, 11}}) {
    const DType dtype = std::array{DType::float64, DType::float32, DType::int16}[number++ % 3];
    const Array x = random(shape, dtype, -1000, 3000);
    if (dtype == DType::float64) x.data<double>()[0] = 1e12;
    if (dtype == DType::float32) x.data<float>()[0] = std::nanf("");
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      SCOPED_TRACE(testing::PrintToString(shape) + " along " + std::to_string(axis));
      const bool skipna = dtype == DType::float32 && axis == 0;
      for (const auto function : {sum, mean, stddev, max}) {
        check([&](const auto& in, const Output& out, const Context& where) {
          function(in(x), out, {axis, skipna}, where);
        });
      }
      check([&](const auto& in, const Output& out, const Context& where) {
        remove_dc(in(x), out, {axis, skipna}, where);
      });
      check([&](const auto& in, const Output& out, const Context& where) {
        detrend(in(x), out, {axis, Trend::linear, {axis == 0 ? 0 : 2}, skipna}, where);
      });
    }
  }
}

TEST_P(Pieces, OfProducts) {
  for (const Shape& shape : {Shape{2, 131100}, Shape{40000, 4}, Shape{3, 200, 300}}) {
    for (const DType dtype : {DType::float32, DType::int16}) {
      const Array a = random(shape, dtype, -9, 9);
      const Array x = random({shape.back()}, DType::float32);
      const Array y = random({shape[shape.size() - 2]}, DType::float32);
      check([&](const auto& in, const Output& out, const Context& where) {
        gemv(in(a), in(x), out, {2.0, 3.0, in(y)}, where);
      });
    }
  }
}

TEST_P(Pieces, OfEntropyWithBinsSettledOverTheWhole) {
  const Shape shape{33, 40, 50};
  // Only the last piece has a fraction, the greatest value, or more than a few values.
  const Array a(shape, DType::float32);
  copy(random(shape, DType::int8, 0, 3), a.view());
  std::copy_n(std::array{0.5F, 900.0F, 7.0F, 8.0F}.begin(), 4, a.data<float>() + a.view().size() - 4);
  const Array b = random(shape, DType::int16, 0, 40);
  const Array mask = random(shape, DType::uint8, 0, 20);
  for (const Border border : {Border::crop, Border::symmetric, Border::wrap}) {
    check([&](const auto& in, const Output& out, const Context& where) {
      local_entropy(in(a), Shape{4, 3, 2}, out, {.border = border}, where);
    });
    check([&](const auto& in, const Output& out, const Context& where) {
      local_mutual_information(in(a), in(b), 3, out, {.mask = in(mask), .border = border}, where);
    });
  }
  const Array vectors = random({300, 200, 3}, DType::float32);
  check([&](const auto& in, const Output& out, const Context& where) {
    direction_bins(in(vectors), out, 360, where);
  });
}

TEST_P(Pieces, ProblemsThatDoNotFitSayWhatTheyNeed) {
  Array out;
  EXPECT_TRUE(fails(Error::Kind::memory, "needs about 24", [&] {
    PoissonSolver({9000, 9000, 9000}, {.method = PoissonMethod::multigrid}, context());
  }));
  EXPECT_TRUE(fails(Error::Kind::memory, "GB", [&] { PoissonSolver({9000, 9000, 9000}, {}, context()); }));
  if (memory() == Memory::host) return;
  const Model model = plummer_sphere(50000);
  EXPECT_TRUE(fails(Error::Kind::memory, "needs about 13",
                    [&] { gravity(model.positions, model.masses, out, {}, tight()); }));
}

TWINKERN_ON_EVERY_BACKEND(Pieces);

}  // namespace
}  // namespace twinkern::test
