/// The direct solver's passes over lines. A SIMD register holds one element of as many lines as it has lanes,
/// so a butterfly needs no shuffles. Rows are transposed on the way in and out.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "poisson/cpu/lines.cpp"
#include "cpu/simd.hpp"
#include "exec/map.hpp"
#include "poisson/direct/line_blocks.hpp"

HWY_BEFORE_NAMESPACE();
namespace twinkern::jobs::poisson::HWY_NAMESPACE {

using cpu::points_per_piece;

#if TWINKERN_HAS_SIMD

namespace hn = hwy::HWY_NAMESPACE;
using Doubles = cpu::HWY_NAMESPACE::Lanes<double>;
using Register = hn::Vec<Doubles::Tag>;
constexpr int lanes = Doubles::count;
/// A pass over more than this prefetches, unless its lines are short.
constexpr Index cached_points = 1 << 18;
constexpr Doubles::Tag tag;
constexpr hn::Rebind<float, Doubles::Tag> float_tag;

HWY_INLINE Doubles load_lanes(const double* from) { return Doubles::load(from); }
HWY_INLINE Doubles load_lanes(const float* from) { return hn::PromoteTo(tag, hn::LoadU(float_tag, from)); }
HWY_INLINE void store_lanes(const Doubles& values, double* to) { values.store(to); }
HWY_INLINE void store_lanes(const Doubles& values, float* to) {
  hn::StoreU(hn::DemoteTo(float_tag, values.raw), float_tag, to);
}

HWY_INLINE void transpose(Register (&rows)[lanes]) {
  TWINKERN_UNROLL
  for (int width = lanes; width > 1; width /= 2) {
    Register next[lanes];
    TWINKERN_UNROLL
    for (int i = 0; i < lanes / 2; ++i) {
      next[i] = hn::ConcatEven(tag, rows[2 * i + 1], rows[2 * i]);
      next[i + lanes / 2] = hn::ConcatOdd(tag, rows[2 * i + 1], rows[2 * i]);
    }
    TWINKERN_UNROLL
    for (int i = 0; i < lanes; ++i) rows[i] = next[i];
  }
}

/// Does what PairTile does, for a complex line in each lane. The real parts' lines come first in its arrays.
class Tile {
 public:
  using Value = Doubles;
  using Element = Complex<Doubles>;
  struct Places {
    Index at[2 * lanes];
    /// Whether each register's lines lie next to each other. Only the first of each need then be in `at`.
    bool adjacent = false;
  };

  Tile(const LinePass& pass, Index pair) : first_(pass.line(first_line_of(pair))) {
    is_straight_ = first_.y + pairs_per_group + lanes <= pass.inner_lines;
    for (int half = 0; half < 2 && !is_straight_; ++half) {
      const Index number = first_.number + half * pairs_per_group;
      counts_[half] = static_cast<int>(std::clamp<Index>(pass.lines - number, 0, lanes));
      Index z = number / pass.inner_lines, y = number % pass.inner_lines;
      for (int lane = 0; lane < counts_[half]; ++lane) {
        lines_[half * lanes + lane] = {number + lane, z, y};
        if (++y == pass.inner_lines) y = 0, ++z;
      }
      for (int lane = counts_[half]; lane < lanes; ++lane)
        lines_[half * lanes + lane] = lines_[half == 0 ? 0 : lane];
    }
  }

  /// Makes the butterflies prefetch what this tile writes, and what the next group reads.
  void look_ahead(const LinePass& pass, Index item) {
    const auto plan = [&](const Strided& array, Index lines_on, int count) {
      Ahead& ahead = ahead_[ahead_count_++];
      const Index size = array.dtype == DType::float32 ? 4 : 8;
      const Index step = array.strides.x * size;
      const Index first = array.offset(item, 0, lines_on, 0);
      for_each_line([&](int i, const Line& line) TWINKERN_INLINED {
        const Index offset = (first + array.strides.offset(line.z, line.y, 0)) * size + i % lanes * step;
        ahead.addresses[i] = static_cast<const char*>(array.data) + offset;
      });
      ahead.step = step == size ? 64 : lanes * step;
      ahead.offset = 0;
      ahead.left = static_cast<int>(ceil_div(count, step == size ? 64 / size : lanes));
    };
    plan(pass.from, lines_per_group, pass.transform.inputs);
    if (pass.to.data != pass.from.data) plan(pass.to, 0, pass.transform.outputs);
  }

  Index group() const { return first_.number / lines_per_group; }

  template <class F>
  void each(int count, const F& f) const {
    for (int i = 0; i < count; ++i) f(i);
  }
  template <class F>
  void each(int outer, int inner, const F& f) const {
    for (int i = 0; i < outer; ++i) {
      for (int j = 0; j < inner; ++j) {
        f(i, j);
        if (next_ahead_ < ahead_count_) prefetch();
      }
    }
  }

  template <class F>
  Places locate(const F& offset_of) const {
    Places places;
    for_each_line([&](int i, const Line& line) TWINKERN_INLINED { places.at[i] = offset_of(line); });
    return places;
  }
  Places places_in(const Strided& array, Index item) const {
    Places places;
    const Index first = array.offset(item, first_.z, first_.y, 0);
    if (is_straight_ && array.strides.y == 1 && array.dtype == DType::float64) {
      places.at[0] = first;
      places.at[lanes] = first + pairs_per_group;
      places.adjacent = true;
      return places;
    }
    for_each_line([&](int i, const Line& line)
                      TWINKERN_INLINED { places.at[i] = array.offset(item, line.z, line.y, 0); });
    places.adjacent = counts_[1] == lanes;
    for (int i = 1; i < 2 * lanes && places.adjacent; ++i)
      places.adjacent = i == lanes || places.at[i] == places.at[i - 1] + 1;
    return places;
  }
  template <class F>
  bool any(const F& holds_for) const {
    bool found = false;
    for_each_line([&](int, const Line& line) TWINKERN_INLINED { found |= holds_for(line); });
    return found;
  }
  template <class F>
  Element gather(const F& value_of) const {
    double values[2 * lanes];
    for_each_line([&](int i, const Line& line) TWINKERN_INLINED { values[i] = value_of(line); });
    return {Doubles::load(values), Doubles::load(values + lanes)};
  }
  template <class F>
  Element gather_existing(const F& value_of) const {
    double values[2 * lanes];
    for_each_line([&](int i, const Line& line)
                      TWINKERN_INLINED { values[i] = i % lanes < counts_[i / lanes] ? value_of(line) : 0; });
    return {Doubles::load(values), Doubles::load(values + lanes)};
  }
  void store_pairs(const Element& element, Complex<double>* to) const {
    double re[lanes], im[lanes];
    element.re.store(re);
    element.im.store(im);
    for (int lane = 0; lane < counts_[0]; ++lane)
      to[count_pairs(first_.number) + lane] = {re[lane], im[lane]};
  }
  Element fetch(const double* values, const Places& places) const {
    const hn::RebindToSigned<Doubles::Tag> offsets;
    return {hn::GatherIndex(tag, values, hn::LoadU(offsets, places.at)),
            hn::GatherIndex(tag, values, hn::LoadU(offsets, places.at + lanes))};
  }

  HWY_NOINLINE HWY_FLATTEN void load(const Strided& from, const Places& places, int count,
                                     Element* to) const {
    if (from.dtype == DType::float64)
      return load(static_cast<const double*>(from.data), from.strides.x, places, count, to);
    if (from.dtype == DType::float32)
      return load(static_cast<const float*>(from.data), from.strides.x, places, count, to);
    load_singly(places, count, from.strides.x, to, [&](Index at) TWINKERN_INLINED { return from.read(at); });
  }

  template <class F>
  void store(const Strided& to, const Places& places, int count, const F& value_of) const {
    if (to.dtype == DType::float32)
      return store(static_cast<float*>(to.data), to.strides.x, places, count, value_of);
    store(static_cast<double*>(to.data), to.strides.x, places, count, value_of);
  }

 private:
  struct Ahead {
    const char* addresses[2 * lanes];
    Index step, offset;  ///< In bytes.
    int left;
  };

  void prefetch() const {
    Ahead& ahead = ahead_[next_ahead_];
    TWINKERN_UNROLL
    for (const char* address : ahead.addresses) __builtin_prefetch(address + ahead.offset, 0, 2);
    ahead.offset += ahead.step;
    if (--ahead.left == 0) ++next_ahead_;
  }

  /// Calls `f(i, line)` for each lane of the two registers.
  template <class F>
  void for_each_line(const F& f) const {
    if (!is_straight_) {
      for (int i = 0; i < 2 * lanes; ++i) f(i, lines_[i]);
      return;
    }
    const Line first = first_;
    for (int half = 0; half < 2; ++half) {
      for (int lane = 0; lane < lanes; ++lane) {
        const int by = half * pairs_per_group + lane;
        f(half * lanes + lane, Line{first.number + by, first.z, first.y + by});
      }
    }
  }

  template <class F>
  void for_each_value(const Element& element, const F& f) const {
    double values[2 * lanes];
    element.re.store(values);
    element.im.store(values + lanes);
    for (int half = 0; half < 2; ++half) {
      for (int i = half * lanes; i < half * lanes + counts_[half]; ++i) f(i, values[i]);
    }
  }

  template <class Read>
  static void load_singly(const Places& places, int count, Index stride, Element* to, const Read& read) {
    auto* values = reinterpret_cast<double*>(to);
    for (int j = 0; j < count; ++j) {
      TWINKERN_UNROLL
      for (int i = 0; i < 2 * lanes; ++i) values[j * 2 * lanes + i] = read(places.at[i] + j * stride);
    }
  }

  template <class T>
  void load(const T* from, Index stride, const Places& places, int count, Element* to) const {
    if (!places.adjacent && stride == 1 && count >= lanes) {
      for (int next = 0; next < count; next += lanes) {
        const int j = min(next, count - lanes);
        TWINKERN_UNROLL
        for (int half = 0; half < 2; ++half) {
          Register block[lanes];
          TWINKERN_UNROLL
          for (int i = 0; i < lanes; ++i) block[i] = load_lanes(from + places.at[half * lanes + i] + j).raw;
          transpose(block);
          TWINKERN_UNROLL
          for (int i = 0; i < lanes; ++i) (half == 0 ? to[j + i].re : to[j + i].im) = block[i];
        }
      }
    } else if (places.adjacent) {
      const T *re = from + places.at[0], *im = from + places.at[lanes];
      for (int j = 0; j < count; ++j) to[j] = {load_lanes(re + j * stride), load_lanes(im + j * stride)};
    } else {
      load_singly(places, count, stride, to, [&](Index at) TWINKERN_INLINED { return from[at]; });
    }
  }

  template <class T, class F>
  void store(T* to, Index stride, const Places& places, int count, const F& value_of) const {
    if (!places.adjacent && stride == 1 && count >= lanes) {
      for (int next = 0; next < count; next += lanes) {
        const int j = min(next, count - lanes);
        Register blocks[2][lanes];
        TWINKERN_UNROLL
        for (int i = 0; i < lanes; ++i) {
          const Element element = value_of(j + i);
          blocks[0][i] = element.re.raw;
          blocks[1][i] = element.im.raw;
        }
        TWINKERN_UNROLL
        for (int half = 0; half < 2; ++half) {
          transpose(blocks[half]);
          TWINKERN_UNROLL
          for (int i = 0; i < lanes; ++i) {
            if (i < counts_[half]) store_lanes(blocks[half][i], to + places.at[half * lanes + i] + j);
          }
        }
      }
    } else if (places.adjacent) {
      T *re = to + places.at[0], *im = to + places.at[lanes];
      for (int j = 0; j < count; ++j) {
        const Element element = value_of(j);
        store_lanes(element.re, re + j * stride);
        store_lanes(element.im, im + j * stride);
      }
    } else {
      for (int j = 0; j < count; ++j) {
        for_each_value(value_of(j), [&](int i, double value) TWINKERN_INLINED {
          to[places.at[i] + j * stride] = static_cast<T>(value);
        });
      }
    }
  }

  mutable Ahead ahead_[2];
  mutable int next_ahead_ = 0;
  int ahead_count_ = 0;
  Line first_;
  /// Whether all the lines exist and share their first index. If so, `lines_` is not set.
  bool is_straight_;
  Line lines_[2 * lanes];
  /// Of the lines that exist, among the real parts and among the imaginary.
  int counts_[2] = {lanes, lanes};
};

HWY_FLATTEN void run_tile(const LinePass& pass, Index item, Index pair, Tile::Element* buffers) {
  Tile tile(pass, pair);
  const Index length = pass.transform.inputs;
  if (length > 2 * lanes && pass.items * pass.lines * length > cached_points) tile.look_ahead(pass, item);
  run_lines(pass, tile, item, Exchange<Tile::Element*>{buffers, buffers + pass.capacity()});
}

void run_pass(Executor& executor, const LinePass& pass) {
  const Index tiles = pass.groups() * pairs_per_group / lanes, elements = 2 * Index{pass.capacity()};
  parallel_for(executor, pass.items * tiles, ceil_div(points_per_piece, elements * lanes),
               [&](Index begin, Index end) {
                 const Scratch<Tile::Element> buffers(
                     allocate_host(executor.operation(), elements * Index{sizeof(Tile::Element)}));
                 for (Index i = begin; i < end; ++i) {
                   if (const Index pair = i % tiles * lanes; first_line_of(pair) < pass.lines)
                     run_tile(pass, i / tiles, pair, buffers.get());
                 }
               });
}

#else

void run_pass(Executor& executor, const LinePass& pass) {
  const LineBlocks blocks(pass, 48 << 10, 64, 1);
  parallel_for(executor, pass.items * blocks.per_item, ceil_div(points_per_piece, blocks.elements),
               [&](Index begin, Index end) {
                 std::vector<Complex<double> > memory(blocks.elements);
                 for (Index block = begin; block < end; ++block) {
                   for (int thread = 0; thread < blocks.threads(); ++thread)
                     blocks.run_thread(pass, block, thread, memory.data());
                 }
               });
}

#endif
}  // namespace twinkern::jobs::poisson::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinkern::jobs::poisson {

void run_lines_on_cpu(Executor& executor, const LinePass& pass) {
  TWINKERN_FOR_INSTRUCTION_SET(executor.instruction_set(), run_pass)(executor, pass);
}

}  // namespace twinkern::jobs::poisson
#endif
