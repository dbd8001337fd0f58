/// One pass over an array: it reads lines, transforms them and writes them.
///
/// Lines are numbered through the array's first two axes and run along its third. In each group of 16, line i
/// and line i + 8 make one complex line, on every device. A tile is the complex lines that one CPU thread or
/// one GPU block works on at a time.
#pragma once

#include "poisson/direct/fourier.hpp"
#include "poisson/direct/source.hpp"
#include "poisson/direct/team.hpp"

namespace twinkern::jobs::poisson {

constexpr int pairs_per_group = 8, lines_per_group = 16;

/// The line that is the real part of a complex line.
TWINKERN_SHARED Index first_line_of(Index pair) {
  return pair / pairs_per_group * lines_per_group + pair % pairs_per_group;
}

struct Line {
  Index number, z, y;
};

/// The Green's function's eigenvalues. Along an open axis, modes k and -k share one.
struct Spectrum {
  const double* values = nullptr;
  Index modes[3];
  bool folded[3];
  Box strides;

  TWINKERN_SHARED Index index(int axis, Index mode) const {
    mode = min(mode, modes[axis] - 1);
    return folded[axis] ? min(mode, modes[axis] - mode) : mode;
  }
};

struct LinePass {
  Index items = 1;
  Index lines = 0, inner_lines = 1;  ///< In all, and along the second axis.
  Strided from, to;
  Transform transform;

  /// In the first pass, which turns f into the right side: for each line, its sums of |f| and of squares.
  double* totals = nullptr;
  RightSide right{};

  /// In a convolution, the transform is followed by a product with the spectrum and by `inverse`.
  Spectrum spectrum{};
  Transform inverse;

  /// In the last pass. It multiplies by `factor`, and leaves the groups that are `kept` in `from` as well.
  const Findings* findings = nullptr;
  const std::uint8_t* kept = nullptr;
  double factor = 1;

  TWINKERN_SHARED Index groups() const { return ceil_div(lines, lines_per_group); }
  TWINKERN_SHARED int capacity() const { return max(transform.capacity, inverse.capacity); }
  TWINKERN_SHARED Line line(Index number) const {
    return {number, number / inner_lines, number % inner_lines};
  }
};

/// Sums run through chunks of so many elements, and then through the chunks. Odd, for the GPU's memory banks.
constexpr int chunk_length = 31;

template <class Tile, class Buffer>
TWINKERN_SHARED void assemble(const LinePass& pass, const Tile& tile, Index item,
                              const Exchange<Buffer>& buffers) {
  using V = typename Tile::Value;
  using C = Complex<V>;
  const RightSide& right = pass.right;
  const Buffer values = buffers.here, sums = buffers.spare;
  const int count = pass.transform.inputs;
  const int chunks = static_cast<int>(ceil_div(count, chunk_length));
  const V level(right.level(item)), weight(right.weight), zero(0.0);
  const Chain row = right.chains[2];
  const bool is_beside_face = tile.any([&](const Line& line) TWINKERN_INLINED {
    return right.is_driven(0, line.z) || right.is_driven(1, line.y);
  });
  tile.each(chunks, [&](int chunk) TWINKERN_INLINED {
    C magnitude{zero, zero}, squares{zero, zero};
    for (int j = chunk * chunk_length; j < min(count, (chunk + 1) * chunk_length); ++j) {
      C inflow{zero, zero};
      if (is_beside_face || ((j == 0 || j == count - 1) && right.is_driven(2, j)))
        inflow =
            tile.gather([&](const Line& line) TWINKERN_INLINED { return right.inflow(line.z, line.y, j); });
      const C f = values[j];
      const C b = values[j] = fma(f - C{level, level}, weight, inflow);
      const V width(row[j].width);
      magnitude = fma(C{abs(f.re), abs(f.im)}, width, magnitude);
      squares = fma(C{b.re * b.re, b.im * b.im}, width, squares);
    }
    sums[2 * chunk] = magnitude;
    sums[2 * chunk + 1] = squares;
  });
  tile.each(2, [&](int which) TWINKERN_INLINED {
    C total = sums[which];
    for (int chunk = 1; chunk < chunks; ++chunk) total = total + sums[2 * chunk + which];
    tile.scatter(total, [&](const Line& line, double value) TWINKERN_INLINED {
      const double area = right.chains[0][line.z].width * right.chains[1][line.y].width;
      pass.totals[2 * (item * pass.lines + line.number) + which] = value * area;
    });
  });
}

template <class Tile, class Buffer>
TWINKERN_SHARED void convolve(const LinePass& pass, const Tile& tile, Exchange<Buffer>& buffers) {
  const Spectrum& spectrum = pass.spectrum;
  const auto places = tile.locate([&](const Line& line) TWINKERN_INLINED {
    return spectrum.strides.offset(spectrum.index(0, line.z), spectrum.index(1, line.y), 0);
  });
  tile.each(pass.transform.outputs, [&](int k) TWINKERN_INLINED {
    const auto mode = evaluate(pass.transform.last[k], buffers.here);
    const auto by = tile.fetch(spectrum.values + spectrum.index(2, k) * spectrum.strides.x, places);
    buffers.spare[k] = {mode.re * by.re, mode.im * by.im};
  });
  buffers.swap();
}

template <class Tile, class Buffer>
TWINKERN_SHARED void run_lines(const LinePass& pass, const Tile& tile, Index item, Exchange<Buffer> buffers) {
  using V = typename Tile::Value;
  if (pass.findings != nullptr && !pass.findings[item].accepted) return;
  tile.load(pass.from, tile.places_in(pass.from, item), pass.transform.inputs, buffers.here);
  if (pass.totals != nullptr) assemble(pass, tile, item, buffers);
  Transform transform = pass.transform;
  for (bool convolves = pass.spectrum.values != nullptr;; convolves = false) {
    run_steps(tile, transform, buffers);
    if (!convolves) break;
    convolve(pass, tile, buffers);
    transform = pass.inverse;
  }
  for (int copy = pass.kept != nullptr && pass.kept[tile.group()] != 0 ? 1 : 0; copy >= 0; --copy) {
    const Strided to = copy == 1 ? pass.from : pass.to;
    const V factor(copy == 1 ? 1 : pass.factor);
    tile.store(to, tile.places_in(to, item), transform.outputs,
               [&](int k) TWINKERN_INLINED { return evaluate(transform.last[k], buffers.here) * factor; });
  }
}

void run_lines_on_cpu(Executor& executor, const LinePass& pass);
template <class Pass>
void run_lines_on_gpu(Executor& executor, const Pass& pass);

inline void run_lines(Executor& executor, const LinePass& pass) {
  on_device(
      executor, [&](auto& e) { run_lines_on_cpu(e, pass); }, [&](auto& e) { run_lines_on_gpu(e, pass); });
}

}  // namespace twinkern::jobs::poisson
