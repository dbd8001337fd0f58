/// A pass over lines whose FFTs work in place, so that a GPU block needs one buffer for each complex line. The
/// arithmetic is that of fourier.hpp, and so are the bits.
///
/// A buffer is an array with an axis for each radix, the first step's fastest, and a step transforms along its
/// own axis. So the inputs go in with their digits reversed and the outputs come out in order. Bluestein's
/// second FFT takes the axes backwards. The slowest axis has an odd stride, for the sake of the memory banks.
#pragma once

#include "poisson/direct/line_blocks.hpp"

namespace twinkern::jobs::poisson {

/// Divides numbers from 0 to 2^30 by a multiplication.
struct Divisor {
  Divisor() = default;
  explicit Divisor(int by) : value(by), shift(30 + static_cast<int>(std::bit_width(static_cast<unsigned>(by - 1)))) {
    multiplier = static_cast<unsigned>(ceil_div(Index{1} << shift, by));
  }

  TWINKERN_SHARED int into(int number) const {
    return static_cast<int>(std::uint64_t{static_cast<unsigned>(number)} * multiplier >> shift);
  }

  int value = 1, shift = 0;
  unsigned multiplier = 1;
};

struct InPlaceStep {
  enum class Factors {
    none,
    powers,  ///< The table has each butterfly's first twiddle.
    table    ///< It has a row for each input. A large radix leaves its first input as it is.
  };
  struct Place {
    int first, factor;
  };

  int radix, stride, butterflies;
  Factors factors;
  int first_factor, factors_per_row, rotations;
  /// A butterfly's number has three digits. These are the bases of the lower two, and each digit's stride in
  /// the buffer and among the factors.
  Divisor bases[2];
  int strides[3], factor_strides[3];

  TWINKERN_SHARED Place place_of(int butterfly) const {
    const int upper = bases[0].into(butterfly), high = bases[1].into(upper);
    const int low = butterfly - upper * bases[0].value, middle = upper - high * bases[1].value;
    return {low * strides[0] + middle * strides[1] + high * strides[2],
            first_factor + low * factor_strides[0] + middle * factor_strides[1] + high * factor_strides[2]};
  }
};

/// A thread finds so many outputs of a large radix, and their mirror images.
constexpr int outputs_per_thread = 4;

/// A sparse matrix with an array for each member of Term. All but `rows` are where they start in the tables.
struct TermArrays {
  int rows;  ///< Those that follow are 0.
  int a, b, p, q;
};

struct InPlaceTransform {
  static constexpr int most_steps = 12;

  const Twiddle* numbers = nullptr;
  const int* indices = nullptr;  ///< They start with the place in the buffer of each of the FFT's inputs.
  int length = 0, size = 0;      ///< Of the FFT, and of a buffer.
  int step_count = 0;            ///< 0 if the transform has no such form.
  /// With the identity before it, a small first radix takes its inputs straight from the array.
  bool reads_directly = false;
  /// The last matrix is Hartley's, which has the same two numbers in each row and needs no table.
  bool is_hartley = false;
  TermArrays before{}, after{};
  Divisor last_span;
  InPlaceStep steps[most_steps]{};

  /// Of an output of the first FFT.
  TWINKERN_SHARED int place_of(int k) const { return k + (last_span.value % 2 == 0 ? last_span.into(k) : 0); }
};

/// An element of a buffer, which moves in one access.
struct alignas(16) Slot : Complex<double> {
  TWINKERN_SHARED Slot& operator=(const Complex<double>& value) {
    static_cast<Complex<double>&>(*this) = value;
    return *this;
  }
};

TWINKERN_SHARED int load_index(const int* from) {
#ifdef __CUDA_ARCH__
  return __ldg(from);
#else
  return *from;
#endif
}

/// One thread's part in transforming a complex line. `From` is the type of the array that is read, and
/// `Assembles` says whether this is the first pass.
template <class From, bool Assembles>
class InPlaceLine {
  using C = Complex<double>;
  /// So many rows of a matrix are loaded before the first is used.
  static constexpr int rows_at_once = 4;

 public:
  /// `buffer` has the transform's `size`, and in the first pass its chunks after that.
  TWINKERN_SHARED InPlaceLine(const LinePass& pass, const InPlaceTransform& transform, const Divisor& inner_lines,
                              const Team& team, int item, int pair, Slot* buffer)
      : pass_(pass), transform_(transform), inner_lines_(inner_lines), team_(team), item_(item), pair_(pair), buffer_(buffer) {}

  TWINKERN_SHARED void run() const {
    const bool has_run_first_step = load();
    // Lines beside a driven face do not read directly, and other teams of the block wait with them.
    const bool all_have = transform_.reads_directly && !(Assembles && pass_.right.is_driven());
    TWINKERN_ROLLED
    for (int i = all_have ? 1 : 0; i < transform_.step_count; ++i) {
      if (i > 0 || !has_run_first_step) run_step(transform_.steps[i]);
      Team::wait();
    }
    if (Assembles) {
      if (transform_.step_count == 1) Team::wait();
      if (team_.member == 0) add_strands(pass_, tile(), item_, sums());
    }
    TWINKERN_ROLLED
    for (int copy = pass_.kept != nullptr && pass_.kept[pair_ / pairs_per_group] != 0 ? 1 : 0; copy >= 0; --copy) {
      const Strided& to = copy == 1 ? pass_.from : pass_.to;
      const double factor = copy == 1 ? 1 : pass_.factor;
      if (!Assembles && to.dtype == DType::float32) {
        store<float>(to, factor);
      } else {
        store<double>(to, factor);
      }
    }
  }

#ifdef __CUDA_ARCH__
  __device__ void prefetch(int own, int pairs, int step) const {
    const PairTile lines = tile();
    const Source from = source_of(lines);
    const int by = from.stride == 1 ? step * 8 / sizeof(From) : pairs;
    TWINKERN_ROLLED
    for (int j = team_.member * by + (from.stride == 1 ? 0 : own); lines.has_re && j < pass_.transform.inputs; j += team_.size * by) {
      gpu::prefetch(from.re + Index{j} * from.stride);
      gpu::prefetch(from.im + Index{j} * from.stride);
    }
  }
#endif

 private:
  TWINKERN_SHARED Slot* sums() const { return buffer_ + transform_.size; }
  TWINKERN_SHARED Twiddle number(int at) const { return load_twiddle(transform_.numbers + at); }
  TWINKERN_SHARED int index(int at) const { return load_index(transform_.indices + at); }

  /// Found anew where it is needed, since it would take many registers.
  TWINKERN_SHARED PairTile tile() const {
    const int number = static_cast<int>(first_line_of(opaque(pair_)));
    return {pass_, team_, number, [&](Index line) TWINKERN_INLINED {
              const int z = inner_lines_.into(static_cast<int>(line));
              return Line{line, z, static_cast<int>(line) - z * inner_lines_.value};
            }};
  }

  struct Source {
    const From *re, *im;
    int stride;

    TWINKERN_SHARED C operator()(int j) const {
      return {static_cast<double>(re[Index{j} * stride]), static_cast<double>(im[Index{j} * stride])};
    }
  };
  TWINKERN_SHARED Source source_of(const PairTile& own) const {
    const PairTile::Places places = own.places_in(pass_.from, item_);
    const auto* data = static_cast<const From*>(pass_.from.data);
    return {data + places.re, data + places.im, static_cast<int>(pass_.from.strides.x)};
  }

  template <class F>
  TWINKERN_SHARED void each(int count, const F& f) const {
    TWINKERN_ROLLED
    for (int i = team_.member; i < count; i += team_.size) f(opaque(i));
  }

  /// Returns whether that took in the first step.
  TWINKERN_SHARED bool load() const {
    bool is_direct = transform_.reads_directly;
    const PairTile own = tile();
    const Source read = source_of(own);
    if constexpr (Assembles) {
      const Assembly<PairTile> assembly(pass_, own, item_);
      is_direct = is_direct && !assembly.is_beside_face;
      if (is_direct) {
        load_directly(read, assembly);
      } else {
        sum_chunks(read, assembly);
        load_through_matrix(read, [&](const C& f) TWINKERN_INLINED { return assembly.right_side(f); });
        if (assembly.has_inflow(0) || assembly.has_inflow(pass_.transform.inputs - 1)) add_inflows();
      }
      Team::wait();
      each(strands, [&](int strand) TWINKERN_INLINED { add_chunks(pass_, sums(), strand); });
    } else {
      if (is_direct) {
        load_directly(read, nullptr);
      } else {
        load_through_matrix(read, [](const C& x) TWINKERN_INLINED { return x; });
      }
      Team::wait();
    }
    return is_direct;
  }

  /// Each butterfly's inputs are a chunk. The axis is periodic, so all its points have one width.
  template <class Assembler>
  TWINKERN_SHARED void load_directly(const Source& read, [[maybe_unused]] const Assembler& assembly) const {
    const InPlaceStep& step = transform_.steps[0];
    [[maybe_unused]] const double width = Assembles ? pass_.right.chains[2].nodes->width : 0;
    with_small_radix(step.radix, [&](auto radix) TWINKERN_INLINED {
      constexpr int count = decltype(radix)::value;
      each(step.butterflies, [&](int j) TWINKERN_INLINED {
        C x[count];
        TWINKERN_UNROLL
        for (int r = 0, apart = opaque(step.butterflies); r < count; ++r) x[r] = read(j + r * apart);
        Slot* to = buffer_ + index(j);
        if constexpr (Assembles) {
          Assembly<PairTile>::Chunk chunk;
          TWINKERN_UNROLL
          for (int r = 0; r < count; ++r) {
            const C f = x[r];
            chunk.add(f, x[r] = assembly.right_side(f), width);
          }
          sums()[j] = assembly.sums_of(chunk);
        }
        TWINKERN_UNROLL
        for (int r = 0; r < count; ++r) x[r] = times(x[r], {1, 0});
        butterfly(x, [&](int q, const C& y) TWINKERN_INLINED { to[q] = y; });
      });
    });
  }

  TWINKERN_SHARED void sum_chunks(const Source& read, const Assembly<PairTile>& assembly) const {
    const int count = pass_.transform.inputs, chunks = pass_.transform.chunks;
    const ChainStretch row(pass_.right.chains[2], 0);
    each(chunks, [&](int first) TWINKERN_INLINED {
      Assembly<PairTile>::Chunk chunk;
      C f[greatest_small_radix];
      TWINKERN_UNROLL
      for (int r = 0; r < greatest_small_radix; ++r) f[r] = read(min(first + r * chunks, count - 1));
      TWINKERN_UNROLL
      for (int r = 0; r < greatest_small_radix; ++r) {
        if (first + r * chunks < count) chunk.add(f[r], assembly.right_side(f[r]), row[first + r * chunks].width);
      }
      sums()[first] = assembly.sums_of(chunk);
    });
  }

  /// Does again those of this thread's chunks and rows that take in a point beside a driven face.
  TWINKERN_SHARED void add_inflows() const {
    const PairTile own = tile();
    const Source read = source_of(own);
    const Assembly<PairTile> assembly(pass_, own, item_);
    const int count = pass_.transform.inputs, chunks = pass_.transform.chunks;
    const auto right_side = [&](int j) TWINKERN_INLINED { return assembly.right_side(read(j), assembly.inflow(j)); };
    each(chunks, [&](int first) TWINKERN_INLINED {
      if (!assembly.has_inflow(first) && !assembly.has_inflow(count - 1 - (count - 1 - first) % chunks)) return;
      Assembly<PairTile>::Chunk chunk;
      TWINKERN_ROLLED
      for (int j = first; j < count; j += chunks) chunk.add(read(j), right_side(j), pass_.right.chains[2][j].width);
      sums()[first] = assembly.sums_of(chunk);
    });
    const TermArrays& matrix = transform_.before;
    each(matrix.rows, [&](int row) TWINKERN_INLINED {
      const int p = index(matrix.p + row), q = index(matrix.q + row);
      if (p < 0 || !(assembly.has_inflow(p) || assembly.has_inflow(q))) return;
      const C value = times(right_side(p), number(matrix.a + row));
      buffer_[index(row)] = q < 0 ? value : add_times(value, right_side(q), number(matrix.b + row));
    });
  }

  /// Calls `put(row, value)` for the team's rows of a matrix. `fetch(column)` only loads, and `finish(loaded)`
  /// does the rest.
  template <class Fetch, class Finish, class Put>
  TWINKERN_SHARED void multiply(const TermArrays& matrix, int rows, const Fetch& fetch, const Finish& finish,
                                const Put& put) const {
    int first = team_.member;
    TWINKERN_ROLLED
    for (; first < matrix.rows; first += rows_at_once * team_.size) {
      int p[rows_at_once], q[rows_at_once];
      C x[rows_at_once], y[rows_at_once];
      TWINKERN_UNROLL
      for (int i = 0; i < rows_at_once; ++i) {
        const int row = min(first + i * team_.size, matrix.rows - 1);
        p[i] = index(matrix.p + row), q[i] = index(matrix.q + row);
      }
      TWINKERN_UNROLL
      for (int i = 0; i < rows_at_once; ++i) {
        x[i] = p[i] < 0 ? C{} : fetch(p[i]);
        y[i] = q[i] < 0 ? C{} : fetch(q[i]);
      }
      TWINKERN_UNROLL
      for (int i = 0; i < rows_at_once; ++i) {
        const int row = first + i * team_.size;
        if (row >= rows) break;
        C value{};
        if (row < matrix.rows && p[i] >= 0) value = times(finish(x[i]), number(matrix.a + row));
        if (row < matrix.rows && q[i] >= 0) value = add_times(value, finish(y[i]), number(matrix.b + row));
        put(row, value);
      }
    }
    TWINKERN_ROLLED
    for (; first < rows; first += team_.size) put(first, C{});
  }

  template <class Finish>
  TWINKERN_SHARED void load_through_matrix(const Source& read, const Finish& finish) const {
    multiply(
        transform_.before, transform_.length, read, finish,
        [&](int row, const C& value) TWINKERN_INLINED { buffer_[index(row)] = value; });
  }

  TWINKERN_SHARED void run_step(const InPlaceStep& step) const {
    using Factors = InPlaceStep::Factors;
    if (!is_small_radix(step.radix)) return run_large_step(step);
    with_small_radix(step.radix, [&](auto radix) TWINKERN_INLINED {
      constexpr int count = decltype(radix)::value;
      each(step.butterflies, [&](int j) TWINKERN_INLINED {
        const InPlaceStep::Place place = step.place_of(j);
        Slot* slots = buffer_ + place.first;
        int stride = opaque(step.stride);
        C x[count];
        TWINKERN_UNROLL
        for (int r = 0; r < count; ++r) x[r] = slots[r * stride];
        if (step.factors == Factors::powers) {
          Twiddle powers[count];
          raise_to_powers(number(place.factor), powers);
          TWINKERN_UNROLL
          for (int r = 1; r < count; ++r) x[r] = times(x[r], powers[r]);
        } else if (step.factors == Factors::table) {
          const int row = opaque(step.factors_per_row);
          TWINKERN_UNROLL
          for (int r = 0; r < count; ++r) x[r] = times(x[r], number(place.factor + r * row));
        }
        stride = opaque(stride);
        butterfly(x, [&](int q, const C& y) TWINKERN_INLINED { slots[q * stride] = y; });
      });
    });
  }

  /// The team takes as many butterflies at a time as it has threads for all their outputs.
  TWINKERN_SHARED void run_large_step(const InPlaceStep& step) const {
    const int radix = step.radix, half = radix / 2;
    const bool has_factors = step.factors != InPlaceStep::Factors::none;
    each(step.butterflies * half, [&](int i) TWINKERN_INLINED {
      const InPlaceStep::Place place = step.place_of(i % step.butterflies);
      const int t = 1 + i / step.butterflies;
      Slot* slots = buffer_ + place.first;
      const auto input = [&](int r) TWINKERN_INLINED {
        const C x = slots[r * step.stride];
        return has_factors ? times(x, number(place.factor + r * step.factors_per_row)) : x;
      };
      const C low = input(t), high = input(radix - t);
      slots[t * step.stride] = low + high;
      slots[(radix - t) * step.stride] = low - high;
    });
    Team::wait();
    const int threads = rotations_per_row(radix) / outputs_per_thread, most = max(team_.size / threads, 1);
    TWINKERN_ROLLED
    for (int first = 0; first < step.butterflies; first += most) {
      const int count = min(most, step.butterflies - first);
      const auto slots_of = [&](int i) TWINKERN_INLINED { return buffer_ + step.place_of(first + i % count).first; };
      team_.exchange(
          count * threads,
          [&](int i) TWINKERN_INLINED {
            const Slot* slots = slots_of(i);
            return odd_outputs<outputs_per_thread>(radix, i / count * outputs_per_thread, transform_.numbers + step.rotations,
                                                   [&](int t) TWINKERN_INLINED { return C(slots[t * step.stride]); });
          },
          [&](int i, const OddOutputs<outputs_per_thread, double>& outputs) TWINKERN_INLINED {
            Slot* slots = slots_of(i);
            outputs.write(radix, i / count * outputs_per_thread, [&](int q, const C& y) TWINKERN_INLINED { slots[q * step.stride] = y; });
          });
    }
  }

  template <class To>
  TWINKERN_SHARED void store(const Strided& array, double factor) const {
    const PairTile own = tile();
    const PairTile::Places places = own.places_in(array, item_);
    To *re = static_cast<To*>(array.data) + places.re, *im = static_cast<To*>(array.data) + places.im;
    const int stride = static_cast<int>(array.strides.x), outputs = pass_.transform.outputs;
    const auto put = [&](int k, const C& value) TWINKERN_INLINED {
      if (own.has_re) re[Index{k} * stride] = static_cast<To>(value.re * factor);
      if (own.has_im) im[Index{k} * stride] = static_cast<To>(value.im * factor);
    };
    if (!transform_.is_hartley) {
      return multiply(
          transform_.after, outputs, [&](int place) TWINKERN_INLINED { return C(buffer_[place]); },
          [](const C& x) TWINKERN_INLINED { return x; }, put);
    }
    const int length = transform_.length;
    const Twiddle a = number(transform_.after.a), b = number(transform_.after.b);
    // Outputs k and length - k take the same two values.
    each(length / 2, [&](int i) TWINKERN_INLINED {
      const int k = i + 1;
      const C x = buffer_[transform_.place_of(k)], y = buffer_[transform_.place_of(length - k)];
      if (k < outputs) put(k, add_times(times(x, a), y, b));
      if (length - k < outputs) put(length - k, add_times(times(y, a), x, b));
    });
    each(1 + max(outputs - length, 0), [&](int i) TWINKERN_INLINED {
      const C x = buffer_[0];
      put(i == 0 ? 0 : length + i - 1, i == 0 ? add_times(times(x, a), x, b) : C{});
    });
  }

  const LinePass& pass_;
  const InPlaceTransform& transform_;
  const Divisor& inner_lines_;
  Team team_;
  int item_, pair_;
  Slot* buffer_;
};

}  // namespace twinkern::jobs::poisson
