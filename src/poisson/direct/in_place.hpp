#pragma once

#include <array>

#include "poisson/direct/large_step.hpp"
#include "poisson/direct/line_blocks.hpp"

namespace twinkern::jobs::poisson {

/// One thread's part in transforming a complex line. `From` is the type of the array that is read, and
/// `Assembles` says whether this is the first pass.
template <class From, bool Assembles>
class InPlaceLine {
  using C = Complex<double>;
  /// So many rows of a matrix are loaded before the first is used.
  static constexpr int rows_at_once = 4;

  /// Of a butterfly.
  template <int Radix>
  struct Inputs {
    static constexpr int at_once = 10 / Radix < 4 ? 10 / Radix : 4;

    C x[Radix];
    InPlaceStep::Place place;
    Twiddle first_factor;
  };

 public:
  /// `memory` has the block's slots.
  TWINKERN_SHARED InPlaceLine(const LinePass& pass, const InPlaceTransform& transform,
                              const InPlaceBlocks& blocks, int block, int thread, Slot* memory)
      : pass_(pass),
        transform_(transform),
        blocks_(blocks),
        item_(blocks.per_item.into(block)),
        memory_(memory) {
    const int run = thread >> blocks.run_log2, own = run & ((1 << blocks.pairs_log2) - 1);
    team_ = {(run >> blocks.pairs_log2 << blocks.run_log2) + (thread & ((1 << blocks.run_log2) - 1)),
             blocks.team_size};
    pair_ = ((block - item_ * blocks.per_item.value) << blocks.pairs_log2) + own;
    buffer_ = memory + own * blocks.pitch;
  }

  TWINKERN_SHARED void run() const {
    if (pass_.findings != nullptr && !pass_.findings[item_].accepted) return;
    const bool exists = first_line_of(pair_) < pass_.lines;
    const int copies = !exists ? 0 : pass_.kept != nullptr ? 1 + pass_.kept[pair_ / pairs_per_group] : 1;
    if (blocks_.prefetches) prefetch();
    const bool has_run_first_step = load();
    // Lines that touch a driven face do not read directly, and other teams of the block wait with them.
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
    for (int copy = copies - 1; copy >= 0; --copy) {
      const Strided& to = copy == 1 ? pass_.from : pass_.to;
      const double factor = copy == 1 ? 1 : pass_.factor;
      if (!Assembles && to.dtype == DType::float32) {
        store<float>(to, factor);
      } else {
        store<double>(to, factor);
      }
    }
  }

 private:
  TWINKERN_SHARED void prefetch() const {
#ifdef __CUDA_ARCH__
    const Source from = source_of(tile());
    const bool is_row = from.stride == sizeof(From);
    const int pairs = 1 << blocks_.pairs_log2, by = is_row ? 64 / sizeof(From) : pairs;
    TWINKERN_ROLLED
    for (int j = team_.member * by + (is_row ? 0 : pair_ & (pairs - 1)); j < pass_.transform.inputs;
         j += team_.size * by) {
      gpu::prefetch(from.at(from.re, j));
      gpu::prefetch(from.at(from.im, j));
    }
#endif
  }

  TWINKERN_SHARED Slot* sums() const { return buffer_ + transform_.size; }
  TWINKERN_SHARED Twiddle number(int at) const { return from_table(transform_.numbers + at); }
  TWINKERN_SHARED int place_of_row(int row) const { return from_table(transform_.places + row); }
  TWINKERN_SHARED Twiddle factor(const PackedMatrix& matrix, int packed) const {
    const Twiddle value = number(matrix.numbers + (packed >> 1));
    return {value.re, bit_cast<double>(bit_cast<std::uint64_t>(value.im) ^
                                       std::uint64_t{static_cast<unsigned>(packed)} << 63)};
  }

  /// Found anew where it is needed, since it would take many registers.
  TWINKERN_SHARED PairTile tile() const {
    const int number = static_cast<int>(first_line_of(opaque(pair_)));
    return {pass_, team_, number, [&](Index line) TWINKERN_INLINED {
              const int z = blocks_.inner_lines.into(static_cast<int>(line));
              return Line{line, z, static_cast<int>(line) - z * blocks_.inner_lines.value};
            }};
  }

  /// The two lines in an array. With a stride in bytes, an address takes one instruction.
  template <class T>
  struct Lines {
    std::byte *re, *im;
    int stride;

    TWINKERN_SHARED T* at(std::byte* line, int j) const {
      return reinterpret_cast<T*>(line + Index{j} * stride);
    }
    TWINKERN_SHARED C operator()(int j) const {
      return {static_cast<double>(*at(re, j)), static_cast<double>(*at(im, j))};
    }
    /// A line without a partner is paired with itself, so its own value comes last.
    TWINKERN_SHARED void write(int k, const C& value) const {
      *at(im, k) = static_cast<T>(value.im);
      *at(re, k) = static_cast<T>(value.re);
    }
  };
  using Source = Lines<From>;

  template <class T>
  TWINKERN_SHARED Lines<T> lines_in(const Strided& array, const PairTile& own) const {
    const PairTile::Places places = own.places_in(array, item_);
    const auto start = [&](Index place) TWINKERN_INLINED {
      return reinterpret_cast<std::byte*>(static_cast<T*>(array.data) + place);
    };
    return {start(places.re), start(places.im), opaque(static_cast<int>(array.strides.x * Index{sizeof(T)}))};
  }
  TWINKERN_SHARED Source source_of(const PairTile& own) const { return lines_in<From>(pass_.from, own); }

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
      const bool has_inflow = assembly.has_inflow(0) || assembly.has_inflow(pass_.transform.inputs - 1);
      is_direct = is_direct && !has_inflow;
      if (is_direct) {
        load_directly(read, assembly);
      } else {
        sum_chunks(read, assembly);
        load_through_matrix(read, [&](const C& f) TWINKERN_INLINED { return assembly.right_side(f); });
        if (has_inflow) add_inflows();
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

  /// Each butterfly's inputs are a chunk. The axis is periodic or has two points, so they have one width.
  template <class Assembler>
  TWINKERN_SHARED void load_directly(const Source& read, [[maybe_unused]] const Assembler& assembly) const {
    const InPlaceStep& step = transform_.steps[0];
    [[maybe_unused]] const double width = Assembles ? pass_.right.chains[2].nodes->width : 0;
    with_small_radix(step.radix, [&](auto radix) TWINKERN_INLINED {
      constexpr int count = decltype(radix)::value;
      const auto load = [&](int j) TWINKERN_INLINED {
        Inputs<count> inputs;
        TWINKERN_UNROLL
        for (int r = 0, apart = opaque(step.butterflies.value); r < count; ++r)
          inputs.x[r] = read(j + r * apart);
        inputs.place.first = place_of_row(j);
        return inputs;
      };
      team_.share_in_batches<Inputs<count>::at_once>(
          step.butterflies.value, load, [&](int j, Inputs<count>& inputs) TWINKERN_INLINED {
            C(&x)[count] = inputs.x;
            Slot* to = buffer_ + inputs.place.first;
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
    const Chain& row = pass_.right.chains[2];
    const double low = row[0].width, middle = row[count / 2].width, high = row[count - 1].width;
    each(chunks, [&](int first) TWINKERN_INLINED {
      Assembly<PairTile>::Chunk chunk;
      C f[greatest_small_radix];
      TWINKERN_UNROLL
      for (int r = 0; r < greatest_small_radix; ++r) f[r] = read(min(first + r * chunks, count - 1));
      TWINKERN_UNROLL
      for (int r = 0; r < greatest_small_radix; ++r) {
        const int j = first + r * chunks;
        if (j < count)
          chunk.add(f[r], assembly.right_side(f[r]), j == 0 ? low : j == count - 1 ? high : middle);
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
    const auto right_side = [&](int j)
                                TWINKERN_INLINED { return assembly.right_side(read(j), assembly.inflow(j)); };
    each(chunks, [&](int first) TWINKERN_INLINED {
      if (!assembly.has_inflow(first) && !assembly.has_inflow(count - 1 - (count - 1 - first) % chunks))
        return;
      Assembly<PairTile>::Chunk chunk;
      TWINKERN_ROLLED
      for (int j = first; j < count; j += chunks)
        chunk.add(read(j), right_side(j), pass_.right.chains[2][j].width);
      sums()[first] = assembly.sums_of(chunk);
    });
    const PackedMatrix& matrix = transform_.before;
    each(matrix.rows, [&](int row) TWINKERN_INLINED {
      const PackedTerm term = from_table(transform_.terms + matrix.terms + row);
      const bool has_second = term.q != PackedTerm::absent;
      if (!assembly.has_inflow(term.p) && !(has_second && assembly.has_inflow(term.q))) return;
      const C value = times(right_side(term.p), factor(matrix, term.a));
      buffer_[place_of_row(row)] =
          has_second ? add_times(value, right_side(term.q), factor(matrix, term.b)) : value;
    });
  }

  /// Calls `put(place_of(row), value)` for this thread's rows of a matrix. `fetch(column)` only loads, and
  /// `finish(loaded)` does the rest, so that no load waits for a branch.
  template <class Fetch, class Finish, class PlaceOf, class Put>
  TWINKERN_SHARED void multiply(const PackedMatrix& matrix, int rows, const Fetch& fetch,
                                const Finish& finish, const PlaceOf& place_of, const Put& put) const {
    TWINKERN_ROLLED
    for (int first = team_.member; first < matrix.rows; first += rows_at_once * team_.size) {
      PackedTerm terms[rows_at_once];
      int places[rows_at_once];
      TWINKERN_UNROLL
      for (int i = 0; i < rows_at_once; ++i) {
        const int row = min(first + i * team_.size, matrix.rows - 1);
        terms[i] = from_table(transform_.terms + matrix.terms + row);
        places[i] = place_of(row);
      }
      C values[rows_at_once];
      TWINKERN_UNROLL
      for (int i = 0; i < rows_at_once; ++i) {
        const PackedTerm term = terms[i];
        const bool has_second = term.q != PackedTerm::absent;
        const C one = times(finish(fetch(term.p)), factor(matrix, term.a));
        const C both = add_times(one, finish(fetch(has_second ? term.q : term.p)), factor(matrix, term.b));
        values[i] = {opaque(has_second ? both.re : one.re), opaque(has_second ? both.im : one.im)};
      }
      TWINKERN_UNROLL
      for (int i = 0; i < rows_at_once; ++i) {
        if (first + i * team_.size < matrix.rows) put(places[i], values[i]);
      }
    }
    each(rows - matrix.rows, [&](int i) TWINKERN_INLINED { put(place_of(matrix.rows + i), C{}); });
  }

  template <class Finish>
  TWINKERN_SHARED void load_through_matrix(const Source& read, const Finish& finish) const {
    multiply(
        transform_.before, transform_.length, read, finish,
        [&](int row) TWINKERN_INLINED { return place_of_row(row); },
        [&](int place, const C& value) TWINKERN_INLINED { buffer_[place] = value; });
  }

  TWINKERN_SHARED void run_step(const InPlaceStep& step) const {
    using Factors = InPlaceStep::Factors;
    if (!is_small_radix(step.radix))
      return run_large_step(step, transform_.numbers, blocks_, team_, memory_, buffer_);
    with_small_radix(step.radix, [&](auto radix) TWINKERN_INLINED {
      constexpr int count = decltype(radix)::value;
      const auto load = [&](int j) TWINKERN_INLINED {
        Inputs<count> inputs;
        inputs.place = step.place_of(j);
        inputs.first_factor = step.factors == Factors::none ? Twiddle{} : number(inputs.place.factor);
        TWINKERN_UNROLL
        for (int r = 0, stride = opaque(step.stride); r < count; ++r)
          inputs.x[r] = buffer_[inputs.place.first + r * stride];
        return inputs;
      };
      team_.share_in_batches<Inputs<count>::at_once>(
          step.butterflies.value, load, [&](int, Inputs<count>& inputs) TWINKERN_INLINED {
            C(&x)[count] = inputs.x;
            if (step.factors == Factors::powers) {
              Twiddle powers[count];
              raise_to_powers(inputs.first_factor, powers);
              TWINKERN_UNROLL
              for (int r = 1; r < count; ++r) x[r] = times(x[r], powers[r]);
            } else if (step.factors == Factors::table) {
              const int row = opaque(step.factors_per_row);
              TWINKERN_UNROLL
              for (int r = 0; r < count; ++r)
                x[r] = times(x[r], r == 0 ? inputs.first_factor : number(inputs.place.factor + r * row));
            }
            Slot* slots = buffer_ + inputs.place.first;
            const int stride = opaque(step.stride);
            butterfly(x, [&](int q, const C& y) TWINKERN_INLINED { slots[q * stride] = y; });
          });
    });
  }

  template <class To>
  TWINKERN_SHARED void store(const Strided& array, double factor) const {
    const Lines<To> lines = lines_in<To>(array, tile());
    const int outputs = pass_.transform.outputs;
    const auto put = [&](int k, const C& value) TWINKERN_INLINED { lines.write(k, value * factor); };
    if (!transform_.is_hartley) {
      return multiply(
          transform_.after, outputs, [&](int place) TWINKERN_INLINED { return C(buffer_[place]); },
          [](const C& x) TWINKERN_INLINED { return x; }, [](int row) TWINKERN_INLINED { return row; }, put);
    }
    const int length = transform_.length;
    const Twiddle a = transform_.hartley[0], b = transform_.hartley[1];
    // Outputs k and length - k take the same two values.
    const auto load = [&](int i) TWINKERN_INLINED {
      return std::array<C, 2>{buffer_[transform_.place_of(i + 1)],
                              buffer_[transform_.place_of(length - i - 1)]};
    };
    team_.share_in_batches<2>(length / 2, load, [&](int i, const std::array<C, 2>& both) TWINKERN_INLINED {
      const int k = i + 1;
      const C x = both[0], y = both[1];
      put(k, add_times(times(x, a), y, b));
      put(length - k, add_times(times(y, a), x, b));
    });
    each(1 + outputs - length, [&](int i) TWINKERN_INLINED {
      const C x = buffer_[0];
      put(i == 0 ? 0 : length + i - 1, i == 0 ? add_times(times(x, a), x, b) : C{});
    });
  }

  const LinePass& pass_;
  const InPlaceTransform& transform_;
  const InPlaceBlocks& blocks_;
  Team team_;
  int item_, pair_;
  Slot *memory_, *buffer_;
};

}  // namespace twinkern::jobs::poisson
