#include "entropy/cpu/lines.hpp"

#include <algorithm>

#include "entropy/tails.hpp"

namespace twinkern::jobs::entropy {
namespace {

template <class T, class To, class F>
TWINKERN_SHARED void read_each(const Source& source, const Stretch& stretch, To* to, const F& f) {
  const T* from = static_cast<const T*>(source.data) + source.strides.offset(stretch.z, stretch.y, stretch.x);
  const Index stride = source.strides.x;
  const int points = stretch.points;
  if (stride == 1) {
    TWINKERN_SIMD
    for (int i = 0; i < points; ++i) to[i] = f(element<T>(from, i));
  } else {
    for (int i = 0; i < points; ++i) to[i] = f(element<T>(from, i * stride));
  }
}

TWINKERN_SHARED void read_values(const Source& source, const Stretch& stretch, double* values) {
  const auto widened = [](auto value) TWINKERN_INLINED { return static_cast<double>(value); };
  switch (source.dtype) {
    case DType::int32: return read_each<std::int32_t>(source, stretch, values, widened);
    case DType::float32: return read_each<float>(source, stretch, values, widened);
    case DType::float64: return read_each<double>(source, stretch, values, widened);
    default:
      for (int i = 0; i < stretch.points; ++i)
        values[i] = source.value(source.strides.offset(stretch.z, stretch.y, stretch.x + i));
  }
}

/// `f` takes the bit patterns of a type of one or two bytes.
template <class F>
TWINKERN_SHARED void read_patterns(const Source& source, const Stretch& stretch, int* to, const F& f) {
  if (size_of(source.dtype) == 1) return read_each<std::uint8_t>(source, stretch, to, f);
  read_each<std::uint16_t>(source, stretch, to, f);
}

/// Puts `outside` where the mask does not admit the point.
template <class T>
TWINKERN_SHARED void apply_mask(const Source& mask, const Stretch& stretch, T* values, T outside) {
  if (mask.data == nullptr) return;
  const int points = stretch.points;
  int admitted[Stretch::most_points];
  if (size_of(mask.dtype) == 1) {
    read_each<std::uint8_t>(mask, stretch, admitted, [](int byte) TWINKERN_INLINED { return byte; });
  } else {
    for (int i = 0; i < points; ++i) admitted[i] = mask.admits(stretch.z, stretch.y, stretch.x + i) ? 1 : 0;
  }
  TWINKERN_SIMD
  for (int i = 0; i < points; ++i) values[i] = admitted[i] != 0 ? values[i] : outside;
}

/// -1 where a point does not count. The codes must be below 2^31.
TWINKERN_SHARED void read_codes(const Coder& coder, const Source& source, const Stretch& stretch,
                                int* codes) {
  if (const std::uint32_t* table = coder.table)
    return read_patterns(source, stretch, codes,
                         [=](int bits) TWINKERN_INLINED { return static_cast<int>(table[bits]); });
  constexpr int unknown = -2;
  const int points = stretch.points;
  if (coder.form == Coder::Form::edges || (coder.form == Coder::Form::listed && coder.codes == 1)) {
    double values[Stretch::most_points];
    read_values(source, stretch, values);
    const double low = coder.low, high = coder.high;
    // The vectoriser needs the flags to be constants.
    const auto read_bins = [&](bool single_steps, bool single_edges) TWINKERN_INLINED {
      Edges edges = coder.edges;
      edges.single_steps = single_steps;
      edges.single_edges = single_edges;
      int lowest = 0;
#pragma omp simd reduction(min : lowest)
      for (int i = 0; i < points; ++i) {
        const double bin = edges.likely_bin(values[i], unknown), from_low = values[i] >= low ? bin : -1;
        codes[i] = static_cast<int>(values[i] <= high ? from_low : -1);
        lowest = min(lowest, codes[i]);
      }
      return lowest;
    };
    const int least = coder.edges.single_steps   ? read_bins(true, true)
                      : coder.edges.single_edges ? read_bins(false, true)
                                                 : read_bins(false, false);
    if (least != unknown) return;
  } else {
    std::fill_n(codes, points, unknown);
  }
  for (int i = 0; i < points; ++i) {
    if (codes[i] != unknown) continue;
    const Code code = coder.code(source, source.strides.offset(stretch.z, stretch.y, stretch.x + i));
    codes[i] = code.counted ? static_cast<int>(code.value) : -1;
  }
}

template <class Pass>
TWINKERN_SHARED void classify_points(const Pass& pass, const Stretch& stretch, int* slots) {
  for (int i = 0; i < stretch.points; ++i) slots[i] = pass.slot(stretch.z, stretch.y, stretch.x + i);
}

}  // namespace

void classify(InstructionSet set, const LabelPass& pass, const Stretch& stretch, int* slots) {
  cpu::with_instruction_set(set, [&]() TWINKERN_INLINED {
    if (pass.sparse.slots != 0) return classify_points(pass, stretch, slots);
    read_codes(pass.first_coder, pass.first, stretch, slots);
    apply_mask(pass.mask, stretch, slots, -1);
    if (pass.second.data == nullptr) return;
    int seconds[Stretch::most_points];
    read_codes(pass.second_coder, pass.second, stretch, seconds);
    const auto codes = static_cast<unsigned>(pass.second_coder.codes);
    const int points = stretch.points;
    int* firsts = slots;
    TWINKERN_SIMD
    for (int i = 0; i < points; ++i) {
      const auto pair = static_cast<int>(firsts[i] * codes + seconds[i]);
      firsts[i] = min(firsts[i], seconds[i]) < 0 ? -1 : pair;
    }
  });
}

void classify(InstructionSet set, const NextDigit& shared, const Stretch& stretch, int* slots) {
  cpu::with_instruction_set(set, [&]() TWINKERN_INLINED {
    const NextDigit pass = shared;
    const int points = stretch.points;
    int* to = slots;
    if (is_integer(pass.input.dtype) && size_of(pass.input.dtype) > 2)
      return classify_points(pass, stretch, to);
    if (pass.input.dtype == DType::boolean) return classify_points(pass, stretch, to);
    if (is_integer(pass.input.dtype)) {
      read_patterns(pass.input, stretch, to,
                    [&](int bits) TWINKERN_INLINED { return pass.slot_of_pattern(bits); });
    } else {
      double values[Stretch::most_points];
      read_values(pass.input, stretch, values);
      const auto classify_values = [&]<class Real>(Real) TWINKERN_INLINED {
        TWINKERN_SIMD
        for (int i = 0; i < points; ++i) to[i] = pass.slot_of_value(static_cast<Real>(values[i]));
      };
      is_single(pass.input.dtype) ? classify_values(float{}) : classify_values(double{});
    }
    apply_mask(pass.mask, stretch, to, -1);
  });
}

void survey_on_cpu(Executor& executor, const Box& box, const Survey& shared, Maxima<4>* maxima) {
  if (!goes_by_stretches(executor, box) || is_integer(shared.input.dtype))
    return cpu::find_maxima(executor, box, shared, maxima);
  parallel_for(executor, box.size(), 4 * cpu::points_per_piece, [&](Index begin, Index end) {
    Maxima<4> found{};
    for_each_stretch(box, begin, end, [&](const Stretch& stretch) {
      cpu::with_instruction_set(executor.instruction_set(), [&]() TWINKERN_INLINED {
        double values[Stretch::most_points];
        read_values(shared.input, stretch, values);
        apply_mask(shared.mask, stretch, values, not_a_number);
        const Survey pass = shared;
        const int points = stretch.points;
        std::uint64_t not_least = 0, greatest = 0, fractional = 0, infinite = 0;
#pragma omp simd reduction(max : not_least, greatest) reduction(| : fractional, infinite)
        for (int i = 0; i < points; ++i) {
          const Maxima<4> each = pass.of_value(values[i]);
          not_least = max(not_least, each.keys[Survey::not_least]);
          greatest = max(greatest, each.keys[Survey::greatest]);
          fractional |= each.keys[Survey::fractional];
          infinite |= each.keys[Survey::infinite];
        }
        found.include({{not_least, greatest, fractional, infinite}});
      });
    });
    for (int i = 0; i < 4; ++i) cpu::raise_atomically(maxima->keys[i], found.keys[i]);
  });
}

void mark_on_cpu(Executor& executor, const Box& box, const MarkPatterns& pass) {
  if (!goes_by_stretches(executor, box)) return cpu::map(executor, box, pass);
  const int patterns = 1 << 8 * size_of(pass.input.dtype);
  parallel_for(executor, box.size(), 1 << 20, [&](Index begin, Index end) {
    std::vector<std::uint8_t> marks(1 + patterns);
    for_each_stretch(box, begin, end, [&](const Stretch& stretch) {
      cpu::with_instruction_set(executor.instruction_set(), [&]() TWINKERN_INLINED {
        int found[Stretch::most_points];
        read_patterns(pass.input, stretch, found, [](int bits) TWINKERN_INLINED { return bits; });
        apply_mask(pass.mask, stretch, found, -1);
        std::uint8_t* seen = marks.data() + 1;
        for (int i = 0, points = stretch.points; i < points; ++i) seen[found[i]] = 1;
      });
    });
    for (int bits = 0; bits < patterns; ++bits) {
      if (marks[1 + bits] != 0) raise_flag(pass.present + bits);
    }
  });
}

}  // namespace twinkern::jobs::entropy
