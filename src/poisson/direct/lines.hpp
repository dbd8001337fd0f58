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

TWINKERN_SHARED Index count_pairs(Index lines) {
  return lines / lines_per_group * pairs_per_group + min<Index>(lines % lines_per_group, pairs_per_group);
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

  /// In the first pass, which turns f into the right side: each complex line's sums of |f| and of squares.
  Complex<double>* totals = nullptr;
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

/// The first pass's sums run through each of the transform's chunks, then through each strand of chunks, and
/// then through the strands.
constexpr int strands = 16;

template <class Buffer>
TWINKERN_SHARED void add_chunks(const LinePass& pass, const Buffer& sums, int strand) {
  if (strand >= pass.transform.chunks) return;
  auto total = sums[strand];
  for (int chunk = strand + strands; chunk < pass.transform.chunks; chunk += strands)
    total = total + sums[chunk];
  sums[strand] = total;
}

template <class Tile, class Buffer>
TWINKERN_SHARED void add_strands(const LinePass& pass, const Tile& tile, Index item, const Buffer& sums) {
  auto total = sums[0];
  for (int strand = 1; strand < min(pass.transform.chunks, int{strands}); ++strand)
    total = total + sums[strand];
  tile.store_pairs(total, pass.totals + item * count_pairs(pass.lines));
}

/// Turns a tile's f into the right side, and sums both over a chunk.
template <class Tile>
struct Assembly {
  using V = typename Tile::Value;
  using C = Complex<V>;

  struct Chunk {
    C magnitude{V(0.0), V(0.0)}, squares{V(0.0), V(0.0)};

    TWINKERN_SHARED void add(const C& f, const C& b, double width) {
      magnitude = fma(C{abs(f.re), abs(f.im)}, V(width), magnitude);
      squares = fma(C{b.re * b.re, b.im * b.im}, V(width), squares);
    }
  };

  TWINKERN_SHARED Assembly(const LinePass& of, const Tile& own, Index item)
      : pass(of), tile(own), level(of.right.level(item)) {
    const RightSide& right = pass.right;
    is_beside_face = tile.any([&](const Line& line) TWINKERN_INLINED {
      return right.is_driven(0, line.z) || right.is_driven(1, line.y);
    });
    area = tile.gather_existing([&](const Line& line) TWINKERN_INLINED {
      return right.chains[0][line.z].width * right.chains[1][line.y].width;
    });
  }

  TWINKERN_SHARED bool has_inflow(int j) const { return is_beside_face || pass.right.is_driven(2, j); }
  TWINKERN_SHARED C inflow(int j) const {
    if (!has_inflow(j)) return {V(0.0), V(0.0)};
    return tile.gather([&](const Line& line)
                           TWINKERN_INLINED { return pass.right.inflow(line.z, line.y, j); });
  }
  TWINKERN_SHARED C right_side(const C& f, const C& from_faces = {V(0.0), V(0.0)}) const {
    return fma(f - C{level, level}, V(pass.right.weight), from_faces);
  }

  /// Of |f|, and of the squares of the right side, over both lines.
  TWINKERN_SHARED C sums_of(const Chunk& chunk) const {
    return {fma(chunk.magnitude.re, area.re, chunk.magnitude.im * area.im),
            fma(chunk.squares.re, area.re, chunk.squares.im * area.im)};
  }

  const LinePass& pass;
  const Tile& tile;
  V level;
  C area;
  bool is_beside_face;
};

template <class Tile, class Buffer>
TWINKERN_SHARED void assemble(const LinePass& pass, const Tile& tile, Index item,
                              const Exchange<Buffer>& buffers) {
  const Assembly<Tile> assembly(pass, tile, item);
  const Buffer values = buffers.here, sums = buffers.spare;
  const int count = pass.transform.inputs, chunks = pass.transform.chunks;
  const Chain row = pass.right.chains[2];
  tile.each(chunks, [&](int first) TWINKERN_INLINED {
    typename Assembly<Tile>::Chunk chunk;
    for (int j = first; j < count; j += chunks) {
      const auto f = values[j];
      chunk.add(f, values[j] = assembly.right_side(f, assembly.inflow(j)), row[j].width);
    }
    sums[first] = assembly.sums_of(chunk);
  });
  tile.each(strands, [&](int strand) TWINKERN_INLINED { add_chunks(pass, sums, strand); });
  tile.each(1, [&](int) TWINKERN_INLINED { add_strands(pass, tile, item, sums); });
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

}  // namespace twinkern::jobs::poisson
