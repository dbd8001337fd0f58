#include "entropy/cpu/lines.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "entropy/overview.hpp"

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

/// Returns the stretch as float64: in place if it is contiguous float64, and otherwise copied to `values`.
const double* read_values(InstructionSet set, const Source& source, const Stretch& stretch, double* values) {
  const auto* first = static_cast<const double*>(
      advance(source.data, source.dtype, source.strides.offset(stretch.z, stretch.y, stretch.x)));
  if (source.dtype == DType::float64 && source.strides.x == 1) return first;
  const auto widened = [](auto value) TWINKERN_INLINED { return static_cast<double>(value); };
  cpu::with_instruction_set(set, [&]() TWINKERN_INLINED {
    switch (source.dtype) {
      case DType::uint8: return read_each<std::uint8_t>(source, stretch, values, widened);
      case DType::int16: return read_each<std::int16_t>(source, stretch, values, widened);
      case DType::uint16: return read_each<std::uint16_t>(source, stretch, values, widened);
      case DType::int64: return read_each<std::int64_t>(source, stretch, values, widened);
      case DType::int32: return read_each<std::int32_t>(source, stretch, values, widened);
      case DType::float32: return read_each<float>(source, stretch, values, widened);
      case DType::float64: return read_each<double>(source, stretch, values, widened);
      default:
        for (int i = 0; i < stretch.points; ++i)
          values[i] = source.value(source.strides.offset(stretch.z, stretch.y, stretch.x + i));
    }
  });
  return values;
}

/// `f` takes the bit patterns of a type of one or two bytes.
template <class F>
TWINKERN_SHARED void read_patterns(const Source& source, const Stretch& stretch, int* to, const F& f) {
  if (size_of(source.dtype) == 1) return read_each<std::uint8_t>(source, stretch, to, f);
  read_each<std::uint16_t>(source, stretch, to, f);
}

/// Copies values, with `outside` where the mask does not admit the point. Returns how many it admits.
template <class T>
int apply_mask(InstructionSet set, const Source& mask, const Stretch& stretch, const T* from, T* to,
               T outside) {
  int count = 0;
  cpu::with_instruction_set(set, [&]() TWINKERN_INLINED {
    const int points = stretch.points;
    int admitted[Stretch::most_points];
    if (size_of(mask.dtype) == 1) {
      read_each<std::uint8_t>(mask, stretch, admitted, [](int byte) TWINKERN_INLINED { return byte; });
    } else {
      for (int i = 0; i < points; ++i) admitted[i] = mask.admits(stretch.z, stretch.y, stretch.x + i) ? 1 : 0;
    }
    const T *given = from, other = outside;
    T* masked = to;
    int sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < points; ++i) {
      const T value = given[i];
      masked[i] = admitted[i] != 0 ? value : other;
      sum += admitted[i] != 0 ? 1 : 0;
    }
    count = sum;
  });
  return count;
}

void mask_slots(InstructionSet set, const Source& mask, const Stretch& stretch, int* slots) {
  if (mask.data != nullptr) apply_mask(set, mask, stretch, slots, slots, -1);
}

/// A stretch of an input, with NaN where the mask does not admit a point.
struct Values {
  Values(InstructionSet set, const Source& input, const Source& mask, const Stretch& stretch)
      : each(read_values(set, input, stretch, held)), admitted(stretch.points) {
    if (mask.data == nullptr) return;
    admitted = apply_mask(set, mask, stretch, each, held, not_a_number);
    each = held;
  }

  alignas(64) double held[Stretch::most_points];
  const double* each;
  int admitted;
};

/// -1 where a point does not count. The codes must be below 2^31.
TWINKERN_SHARED void read_codes(InstructionSet set, const Coder& coder, const Source& source,
                                const Stretch& stretch, int* codes) {
  if (const std::uint32_t* table = coder.table)
    return read_patterns(source, stretch, codes,
                         [=](int bits) TWINKERN_INLINED { return static_cast<int>(table[bits]); });
  constexpr int unknown = -2;
  const int points = stretch.points;
  if (coder.form == Coder::Form::edges || (coder.form == Coder::Form::listed && coder.codes == 1)) {
    const Values read(set, source, {}, stretch);
    const double* values = read.each;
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
  } else if ((coder.form == Coder::Form::whole || coder.form == Coder::Form::integer) &&
             coder.dense.slots == 0 && abs(coder.least) < 0x1p52) {
    const Values read(set, source, {}, stretch);
    const double *values = read.each, low = max(coder.low, coder.least), least = coder.least;
    const double high = min(coder.high, least + static_cast<double>(coder.codes - 1));
    TWINKERN_SIMD
    for (int i = 0; i < points; ++i) {
      const double from_low = values[i] >= low ? values[i] - least : -1;
      codes[i] = static_cast<int>(values[i] <= high ? from_low : -1);
    }
    return;
  } else {
    std::fill_n(codes, points, unknown);
  }
  for (int i = 0; i < points; ++i) {
    if (codes[i] != unknown) continue;
    const Code code = coder.code(source, source.strides.offset(stretch.z, stretch.y, stretch.x + i));
    codes[i] = code.counted ? static_cast<int>(code.value) : -1;
  }
}

/// Surveys only the least and the greatest of contiguous float32. False if one of them is not finite.
bool survey_ends(InstructionSet set, const Survey& pass, const Stretch& stretch, Maxima<4>& found) {
  // Flipping the magnitude of a negative float gives an integer in the same order, and back.
  const auto flipped = [](int bits) TWINKERN_INLINED { return bits ^ (bits >> 31 & INT32_MAX); };
  const float* first =
      static_cast<const float*>(pass.input.data) + pass.input.strides.offset(stretch.z, stretch.y, stretch.x);
  std::array<int, 3> ends{};
  cpu::with_instruction_set(set, [&]() TWINKERN_INLINED {
    const float* values = first;
    const int points = stretch.points;
    int least = INT32_MAX, greatest = INT32_MIN, fractional = 0;
#pragma omp simd reduction(min : least) reduction(max : greatest) reduction(| : fractional)
    for (int i = 0; i < points; ++i) {
      const int key = flipped(bit_cast<int>(values[i]));
      least = min(least, key);
      greatest = max(greatest, key);
      fractional |= std::floor(values[i]) < values[i] ? 1 : 0;
    }
    ends = {flipped(least), flipped(greatest), fractional};
  });
  const double least = bit_cast<float>(ends[0]), greatest = bit_cast<float>(ends[1]);
  if (!is_finite(least) || !is_finite(greatest)) return false;
  found.include({{~ordered_key(least), ordered_key(greatest), ends[2] != 0 ? 1U : 0U, 0}});
  return true;
}

template <class Pass>
TWINKERN_SHARED void classify_points(const Pass& pass, const Stretch& stretch, int* slots) {
  for (int i = 0; i < stretch.points; ++i) slots[i] = pass.slot(stretch.z, stretch.y, stretch.x + i);
}

}  // namespace

void classify(InstructionSet set, const LabelPass& pass, const Stretch& stretch, int* slots) {
  cpu::with_instruction_set(set, [&]() TWINKERN_INLINED {
    if (pass.sparse.slots != 0) return classify_points(pass, stretch, slots);
    int seconds[Stretch::most_points];
    const bool paired = pass.second.data != nullptr;
    for (int i = 0; i < (paired ? 2 : 1); ++i)
      read_codes(set, i == 0 ? pass.first_coder : pass.second_coder, i == 0 ? pass.first : pass.second,
                 stretch, i == 0 ? slots : seconds);
    mask_slots(set, pass.mask, stretch, slots);
    if (!paired) return;
    // As in dense_label.
    const auto codes = pass.is_joint ? static_cast<unsigned>(pass.second_coder.codes) : 1U;
    const unsigned of_second = pass.is_joint ? ~0U : 0;
    const int points = stretch.points;
    int* firsts = slots;
    TWINKERN_SIMD
    for (int i = 0; i < points; ++i) {
      const auto pair = static_cast<int>(firsts[i] * codes + (seconds[i] & of_second));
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
      const Values read(set, pass.input, {}, stretch);
      const double* values = read.each;
      const auto classify_values = [&]<class Real>(Real) TWINKERN_INLINED {
        TWINKERN_SIMD
        for (int i = 0; i < points; ++i) to[i] = pass.slot_of_value(static_cast<Real>(values[i]));
      };
      is_single(pass.input.dtype) ? classify_values(float{}) : classify_values(double{});
    }
    mask_slots(set, pass.mask, stretch, to);
  });
}

void label_line(InstructionSet set, const LabelPass& pass, const Box& first, Index points,
                std::uint32_t* labels) {
  const std::uint32_t missing = pass.missing;
  if (pass.one_table && size_of(pass.first.dtype) == 1) {
    const auto* bytes = static_cast<const std::uint8_t*>(pass.first.data) +
                        pass.first.strides.offset(first.z, first.y, first.x);
    const std::uint32_t* table = pass.first_coder.table;
    for (Index i = 0, stride = pass.first.strides.x; i < points; ++i)
      labels[i] = min(table[bytes[i * stride]], missing);
    return;
  }
  const bool by_stretches = goes_by_stretches(set, points) && pass.fits_in_words();
  for (Index done = 0; done < points; done += Stretch::most_points) {
    const Stretch stretch{first.z, first.y, first.x + done,
                          static_cast<int>(min<Index>(points - done, Stretch::most_points))};
    std::uint32_t* to = labels + done;
    if (!by_stretches) {
      cpu::with_instruction_set(
          set, [&]() TWINKERN_INLINED { classify_points(pass, stretch, reinterpret_cast<int*>(to)); });
      continue;
    }
    classify(set, pass, stretch, reinterpret_cast<int*>(to));
    TWINKERN_SIMD
    for (int i = 0; i < stretch.points; ++i) to[i] = min(to[i], missing);
  }
}

void label_on_cpu(Executor& executor, const Box& box, const LabelPass& pass) {
  const Index from = max<Index>(-pass.corner.x, 0), to = min(box.x, pass.image.x - pass.corner.x);
  // For each x beyond the border, the x whose label it repeats: -1 if it is cropped, and -2 if that x is
  // outside the piece.
  std::vector<std::pair<Index, Index>> repeats;
  for (Index x = from == 0 ? to : 0; x < box.x; x = x + 1 == from ? to : x + 1) {
    Index at = pass.corner.x + x;
    const bool is_inside = pass.resolve(at, pass.image.x);
    at -= pass.corner.x;
    repeats.emplace_back(x, !is_inside ? -1 : at >= from && at < to ? at : -2);
  }
  for (Index z = 0; z < box.z; ++z) {
    for (Index y = 0; y < box.y; ++y) {
      std::uint32_t* labels = pass.labels + pass.strides.offset(z, y, 0);
      Box first{pass.corner.z + z, pass.corner.y + y, pass.corner.x + from};
      if (!pass.resolve(first.z, pass.image.z) || !pass.resolve(first.y, pass.image.y)) {
        std::fill_n(labels, box.x, pass.missing);
        continue;
      }
      label_line(executor.instruction_set(), pass, first, to - from, labels + from);
      for (const auto& [x, source] : repeats)
        labels[x] = source >= 0    ? labels[source]
                    : source == -1 ? pass.missing
                                   : pass.label(first.z, first.y, pass.corner.x + x);
    }
  }
}

void survey_on_cpu(Executor& executor, const Box& box, const Survey& shared, Maxima<4>* maxima) {
  if (!goes_by_stretches(executor, box)) return cpu::find_maxima(executor, box, shared, maxima);
  const DType dtype = shared.input.dtype;
  const bool is_plain = dtype == DType::float32 && shared.input.strides.x == 1 &&
                        shared.mask.data == nullptr && !shared.bounded;
  parallel_for(executor, box.size(), 4 * cpu::points_per_piece, [&](Index begin, Index end) {
    Maxima<4> found{};
    for_each_stretch(box, begin, end, [&](const Stretch& stretch) {
      if (is_plain && survey_ends(executor.instruction_set(), shared, stretch, found)) return;
      const Values read(executor.instruction_set(), shared.input, shared.mask, stretch);
      cpu::with_instruction_set(executor.instruction_set(), [&]() TWINKERN_INLINED {
        const Survey pass = shared;
        const double* values = read.each;
        const int points = stretch.points;
        std::uint64_t not_least = 0, greatest = 0, flags = 0;
#pragma omp simd reduction(max : not_least, greatest) reduction(| : flags)
        for (int i = 0; i < points; ++i) {
          const Maxima<4> each = pass.of_value(values[i]);
          not_least = max(not_least, each.keys[Survey::not_least]);
          greatest = max(greatest, each.keys[Survey::greatest]);
          flags |= each.keys[Survey::fractional] | each.keys[Survey::infinite] << 1;
        }
        found.include({{not_least, greatest, flags & 1, flags >> 1}});
      });
    });
    if (is_integer(dtype) && found.keys[Survey::greatest] != 0) {
      const Findings values = findings_from(found, DType::float64);
      found = {};
      if (!rounds_integers(dtype, {values.least, values.greatest})) {
        found = {{~key_of_value(values.least, dtype), key_of_value(values.greatest, dtype), 0, 0}};
      } else {
        cpu::for_each_line(box, begin, end, [&](Index z, Index y, Index first, Index last) {
          for (Index x = first; x < last; ++x) found.include(shared(z, y, x));
        });
      }
    }
    for (int i = 0; i < 4; ++i) cpu::raise_atomically(maxima->keys[i], found.keys[i]);
  });
}

void keep_tails_on_cpu(Executor& executor, const Sieve& sieve) {
  Sifted& found = *sieve.found;
  const double bounds[] = {Sieve::value(0, found.bounds[0]), Sieve::value(1, found.bounds[1])};
  parallel_for(executor, sieve.box.size(), 4 * cpu::points_per_piece, [&](Index begin, Index end) {
    std::uint64_t counts[Sifted::kept] = {};
    std::vector<std::uint64_t> kept[2];
    for_each_stretch(sieve.box, begin, end, [&](const Stretch& stretch) {
      const Values read(executor.instruction_set(), sieve.input, sieve.mask, stretch);
      std::uint8_t is_rare[Stretch::most_points + 8];
      cpu::with_instruction_set(executor.instruction_set(), [&]() TWINKERN_INLINED {
        // Four counts of 16 bits.
        std::uint64_t packed = 0, flags[Stretch::most_points];
        const double *values = read.each, low = bounds[0], high = bounds[1];
        const int points = stretch.points;
#pragma omp simd reduction(+ : packed)
        for (int i = 0; i < points; ++i) {
          const double value = values[i];
          packed += (value == value ? 1ULL : 0) + (round_down(value) < value ? 1ULL << 16 : 0) +
                    (value == low ? 1ULL << 32 : 0) + (value == high ? 1ULL << 48 : 0);
          flags[i] = (value < low ? 1ULL : 0) | (value > high ? 1ULL : 0);
        }
        std::uint8_t* narrow = is_rare;
        TWINKERN_SIMD
        for (int i = 0; i < points; ++i) narrow[i] = static_cast<std::uint8_t>(flags[i]);
        counts[Sifted::finite] += packed & 0xffff;
        counts[Sifted::not_a_number] += read.admitted - (packed & 0xffff);
        counts[Sifted::fractional] += packed >> 16 & 0xffff;
        counts[Sifted::ties] += packed >> 32 & 0xffff;
        counts[Sifted::ties + 1] += packed >> 48;
      });
      std::memset(is_rare + stretch.points, 0, 8);
      int rare[Stretch::most_points / 8 + 1], words = 0;
      for (int first = 0; first < stretch.points; first += 8) {
        rare[words] = first;
        words += unaligned<std::uint64_t>(is_rare + first) != 0 ? 1 : 0;
      }
      for (int w = 0; w < words; ++w) {
        for (auto bits = unaligned<std::uint64_t>(is_rare + rare[w]); bits != 0; bits &= bits - 1) {
          const double value = read.each[rare[w] + std::countr_zero(bits) / 8];
          if (!is_finite(value)) {
            --counts[Sifted::finite];
            ++counts[Sifted::infinite];
            continue;
          }
          if (value < bounds[0]) kept[0].push_back(Sieve::key(0, value));
          if (value > bounds[1]) kept[1].push_back(Sieve::key(1, value));
        }
      }
    });
    for (int kind = 0; kind < Sifted::kept; ++kind) add_atomically(found.counts + kind, counts[kind]);
    for (int side = 0; side < 2; ++side) {
      if (kept[side].empty()) continue;
      cpu::raise_atomically(found.not_extremes[side], ~std::ranges::min(kept[side]));
      const auto first =
          static_cast<Index>(add_atomically(found.counts + Sifted::kept + side, kept[side].size()));
      if (first + std::ssize(kept[side]) <= sieve.room)
        std::ranges::copy(kept[side], sieve.keys + side * sieve.room + first);
    }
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
        mask_slots(executor.instruction_set(), pass.mask, stretch, found);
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
