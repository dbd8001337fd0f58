/// From values to bin codes, and the passes that look at a whole input to settle how.
#pragma once

#include "entropy/numbering.hpp"
#include "exec/map.hpp"

namespace twinkern::jobs::entropy {

/// An integer as an unsigned one, in the same order.
template <class T>
TWINKERN_SHARED std::uint64_t key_of_integer(T value) {
  return static_cast<std::uint64_t>(value) + (std::is_signed_v<T> ? std::uint64_t{1} << 63 : 0);
}

/// A box of an input or a mask.
struct Source {
  const void* data = nullptr;
  DType dtype = DType::uint8;
  Box strides;

  TWINKERN_SHARED double value(Index at) const { return read_as<double>(data, dtype, at); }

  TWINKERN_SHARED std::uint64_t integer_key(Index at) const {
    switch (dtype) {
      case DType::boolean: return element<std::uint8_t>(data, at) != 0 ? 1 : 0;
      case DType::int8: return key_of_integer(element<std::int8_t>(data, at));
      case DType::int16: return key_of_integer(element<std::int16_t>(data, at));
      case DType::uint16: return element<std::uint16_t>(data, at);
      case DType::int32: return key_of_integer(element<std::int32_t>(data, at));
      case DType::uint32: return element<std::uint32_t>(data, at);
      case DType::int64: return key_of_integer(element<std::int64_t>(data, at));
      case DType::uint64: return element<std::uint64_t>(data, at);
      default: return element<std::uint8_t>(data, at);
    }
  }

  /// The bit pattern of an element of one or two bytes.
  TWINKERN_SHARED unsigned narrow_bits(Index at) const {
    return dtype <= DType::uint8 ? element<std::uint8_t>(data, at) : element<std::uint16_t>(data, at);
  }

  /// For a mask; one without data admits everything.
  TWINKERN_SHARED bool admits(Index z, Index y, Index x) const {
    if (data == nullptr) return true;
    const Index at = strides.offset(z, y, x);
    return dtype == DType::boolean ? element<std::uint8_t>(data, at) != 0 : is_inside(value(at));
  }
};

inline Source source_of(const ConstArrayView& view, const BoxLayout& layout) {
  if (view.data == nullptr) return {};
  return {advance(view.data, view.dtype, layout.offset), view.dtype, layout.strides};
}

/// The edges of numpy.histogram, which follow the precision of the data.
struct Edges {
  Index count = 0;
  double first = 0, step = 0, bins_per_unit = 0;
  double scale = 1;           ///< Applied to values first; below 1 where the range would overflow.
  bool single_steps = false;  ///< Multiples of the step are rounded to float32.
  bool single_edges = false;  ///< Edges are rounded to float32.

  TWINKERN_SHARED double edge(double number) const {
    const double distance = number * step;
    const double exact = first + (single_steps ? static_cast<float>(distance) : distance);
    return single_edges ? static_cast<float>(exact) : exact;
  }

  /// The bin that division gives, or `otherwise` where rounding makes that wrong.
  TWINKERN_SHARED double likely_bin(double value, double otherwise) const {
    value *= scale;
    const double estimate = round_down((value - first) * bins_per_unit),
                 last = static_cast<double>(count - 1);
    const double bin = estimate > 0 ? (estimate < last ? estimate : last) : 0;
    const double lower = edge(bin), upper = edge(bin + 1);
    const double from = bin > 0 ? lower : -infinity, to = bin < last ? upper : infinity;
    const double below = value < to ? bin : otherwise;
    return from <= value ? below : otherwise;
  }

  /// The last bin whose lower edge is not above `value`, or else the first.
  TWINKERN_SHARED Index bin(double value) const {
    if (const double likely = likely_bin(value, -1); likely >= 0) return static_cast<Index>(likely);
    value *= scale;
    Index low = 0;
    for (Index high = count; high - low > 1;) {
      const Index middle = (low + high) / 2;
      (edge(static_cast<double>(middle)) <= value ? low : high) = middle;
    }
    return low;
  }
};

struct Code {
  std::uint64_t value;
  bool counted;
};

struct Coder {
  enum class Form {
    integer,  ///< An integer's key less `least_key`.
    whole,    ///< A whole floating-point number less `least`.
    bits,     ///< A floating-point number's bits.
    edges,
    offset_edges,  ///< Edges over an integer's key less `least_key`, where float64 would round the integer.
    listed,
  };

  Form form = Form::integer;
  std::uint64_t codes = 0;  ///< They lie below this; 0 stands for 2^64.
  std::uint64_t least_key = 0;
  double least = 0;      ///< The least value; an integer's is rounded to float64.
  bool bounded = false;  ///< Whether an integer needs comparing with the bounds.
  double low = -infinity, high = infinity;
  Edges edges;
  Numbering dense = {};  ///< If it has slots, it holds every code, and their numbers replace them.
  /// For a narrow type, if not null: the code of each bit pattern, found beforehand by the rest of this
  /// coder.
  const std::uint32_t* table = nullptr;
  const double* listed = nullptr;  ///< The lower edge of each code.
  static constexpr std::uint32_t not_counted = ~0U;

  TWINKERN_SHARED std::uint64_t listed_bin(double value) const {
    std::uint64_t bin = 0;
    for (std::uint64_t end = codes; end - bin > 1;) {
      const std::uint64_t middle = (bin + end) / 2;
      (listed[middle] <= value ? bin : end) = middle;
    }
    return bin;
  }

  TWINKERN_SHARED Code sparse_code(const Source& source, Index at) const {
    if (form == Form::integer && !bounded) return {source.integer_key(at) - least_key, true};
    const double value = form == Form::offset_edges ? static_cast<double>(source.integer_key(at) - least_key)
                                                    : source.value(at);
    if (!(value >= low && value <= high)) return {0, false};
    switch (form) {
      case Form::integer: return {source.integer_key(at) - least_key, true};
      case Form::whole: return {static_cast<std::uint32_t>(value - least), true};
      case Form::offset_edges:
      case Form::edges: return {static_cast<std::uint64_t>(edges.bin(value)), true};
      case Form::listed: return {listed_bin(value), true};
      default:  // Adding zero makes the two zeros one.
        return {source.dtype == DType::float64 ? bit_cast<std::uint64_t>(value + 0.0)
                                               : bit_cast<std::uint32_t>(static_cast<float>(value + 0.0)),
                true};
    }
  }

  TWINKERN_SHARED Code code(const Source& source, Index at) const {
    if (table != nullptr) {
      const std::uint32_t known = table[source.narrow_bits(at)];
      return {known, known != not_counted};
    }
    Code found = sparse_code(source, at);
    if (dense.slots != 0 && found.counted) found.value = dense.numbers[dense.enter(found.value)];
    return found;
  }
};

/// A float64 as an unsigned integer, in the same order, and back.
TWINKERN_SHARED std::uint64_t ordered_key(double x) {
  const auto bits = bit_cast<std::uint64_t>(x);
  return bits >> 63 != 0 ? ~bits : bits | std::uint64_t{1} << 63;
}
TWINKERN_SHARED double from_ordered_key(std::uint64_t key) {
  return bit_cast<double>(key >> 63 != 0 ? key ^ std::uint64_t{1} << 63 : ~key);
}

/// The key that a Survey gives this value in an input of `dtype`.
inline std::uint64_t key_of_value(double value, DType dtype) {
  if (!is_integer(dtype)) return ordered_key(value);
  return is_signed_integer(dtype) ? key_of_integer(static_cast<std::int64_t>(value))
                                  : static_cast<std::uint64_t>(value);
}

/// Finds the least and the greatest finite value that counts, and what kinds of value there are.
struct Survey {
  enum Key { not_least, greatest, fractional, infinite };

  Source input, mask;
  bool bounded;
  double low, high;

  /// Of a floating-point type.
  TWINKERN_SHARED Maxima<4> of_value(double value) const {
    const std::uint64_t counts = value >= low ? (value <= high ? ~0ULL : 0) : 0;
    const std::uint64_t finite = is_finite(value) ? counts : 0, key = ordered_key(value);
    return {
        {~key & finite, key & finite, value != round_down(value) ? finite & 1 : 0, (counts ^ finite) & 1}};
  }

  TWINKERN_SHARED Maxima<4> operator()(Index z, Index y, Index x) const {
    const Index at = input.strides.offset(z, y, x);
    if (!mask.admits(z, y, x)) return {};
    if (!is_integer(input.dtype)) return of_value(input.value(at));
    const double value = bounded ? input.value(at) : 0;
    if (!(value >= low && value <= high)) return {};
    const std::uint64_t key = input.integer_key(at);
    return {{~key, key, 0, 0}};
  }
};

/// Numbers the codes that occur, and gives up once there are more than `most`.
struct Census {
  Source input, mask;
  Coder coder;
  Numbering numbering;
  std::uint32_t most;

  TWINKERN_SHARED void operator()(Index z, Index y, Index x) const {
    if (Numbering::peek(numbering.count) > most || !mask.admits(z, y, x)) return;
    const Code code = coder.sparse_code(input, input.strides.offset(z, y, x));
    if (code.counted) numbering.enter(code.value);
  }
};

/// Lists every bit pattern of a narrow type.
struct ListPatterns {
  void* patterns;
  int size;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index i) const {
    if (size == 1) static_cast<std::uint8_t*>(patterns)[i] = static_cast<std::uint8_t>(i);
    if (size == 2) static_cast<std::uint16_t*>(patterns)[i] = static_cast<std::uint16_t>(i);
  }
};

/// Marks the bit patterns that occur in a narrow input.
struct MarkPatterns {
  Source input, mask;
  int* present;

  TWINKERN_SHARED void operator()(Index z, Index y, Index x) const {
    int* flag = present + input.narrow_bits(input.strides.offset(z, y, x));
    if (Numbering::peek(flag) == 0 && mask.admits(z, y, x)) raise_flag(flag);
  }
};

/// Turns the marks into a table of codes, numbered in any order.
struct NumberPatterns {
  std::uint32_t* marks;
  std::uint64_t* count;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index i) const {
    marks[i] = marks[i] == 0 ? Coder::not_counted : static_cast<std::uint32_t>(add_atomically(count, 1));
  }
};

/// Fills the table of each bit pattern's code. It lists the patterns itself, which can save a pass.
struct Tabulate {
  ListPatterns list;
  Source patterns, present;
  Coder coder;
  std::uint32_t* table;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index i) const {
    list(0, 0, i);
    const Code code = present.admits(0, 0, i) ? coder.code(patterns, i) : Code{0, false};
    table[i] = code.counted ? static_cast<std::uint32_t>(code.value) : Coder::not_counted;
  }
};

}  // namespace twinkern::jobs::entropy
