/// Scalar types and the operations on them that round the same way on every device.
#pragma once

#include <cstdint>
#include <type_traits>

#include "twinkern/array.hpp"

/// Marks arithmetic that both devices share. It is always inlined, so on the CPU it is compiled for the
/// instruction set of the loop that calls it.
#ifdef __CUDACC__
#define TWINKERN_SHARED __host__ __device__ __forceinline__
#else
#define TWINKERN_SHARED __attribute__((always_inline)) inline
#endif

/// Unrolls the short loop that follows, so that the arrays which it indexes stay in registers.
#ifdef __CUDA_ARCH__
#define TWINKERN_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define TWINKERN_UNROLL
#else
#define TWINKERN_UNROLL _Pragma("GCC unroll 16")
#endif

/// The same for a loop whose body is too long to repeat on the CPU.
#ifdef __CUDA_ARCH__
#define TWINKERN_UNROLL_ON_GPU _Pragma("unroll")
#else
#define TWINKERN_UNROLL_ON_GPU
#endif

namespace twinkern {

using Index = std::int64_t;

constexpr double infinity = __builtin_huge_val();
constexpr double not_a_number = __builtin_nan("");
constexpr double pi = 3.141592653589793;

template <class To, class From>
TWINKERN_SHARED To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T>
TWINKERN_SHARED constexpr T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
TWINKERN_SHARED constexpr T max(T a, T b) {
  return a < b ? b : a;
}

TWINKERN_SHARED constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
TWINKERN_SHARED constexpr Index round_up(Index a, Index multiple) { return ceil_div(a, multiple) * multiple; }

/// The least power of two that is at least `a`.
constexpr Index power_of_two_above(Index a) {
  Index power = 1;
  while (power < a) power *= 2;
  return power;
}

/// The greatest power of two that is at most `a`, and at least 1.
constexpr Index power_of_two_below(Index a) { return power_of_two_above(a / 2 + 1); }

TWINKERN_SHARED float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
TWINKERN_SHARED double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
/// c - a b, rounded once.
TWINKERN_SHARED double fnma(double a, double b, double c) { return __builtin_fma(-a, b, c); }
TWINKERN_SHARED double square_root(double x) { return __builtin_sqrt(x); }
TWINKERN_SHARED double abs(double x) { return __builtin_fabs(x); }
TWINKERN_SHARED double round_down(double x) { return __builtin_floor(x); }

TWINKERN_SHARED bool is_nan(float x) { return x != x; }
TWINKERN_SHARED bool is_nan(double x) { return x != x; }
TWINKERN_SHARED bool is_finite(float x) { return __builtin_fabsf(x) < static_cast<float>(infinity); }
TWINKERN_SHARED bool is_finite(double x) { return abs(x) < infinity; }

/// A point is inside a mask, a footprint or a region if its value is neither zero nor NaN.
TWINKERN_SHARED bool is_inside(double mask) { return abs(mask) > 0; }

/// The minimum of two numbers. If one is NaN, the other if `skip_nan`, else NaN.
template <class T>
TWINKERN_SHARED T min_or_nan(T a, T b, bool skip_nan) {
  return (b < a) | is_nan(skip_nan ? a : b) ? b : a;
}

/// Sets a flag that other threads may be setting too.
TWINKERN_SHARED void raise_flag(int* flag) {
#ifdef __CUDA_ARCH__
  *flag = 1;
#else
  __atomic_store_n(flag, 1, __ATOMIC_RELAXED);
#endif
}

/// Adds to a count that other threads may be adding to, and returns what it was.
TWINKERN_SHARED std::uint64_t add_atomically(std::uint64_t* count, std::uint64_t value) {
#ifdef __CUDA_ARCH__
  return atomicAdd(reinterpret_cast<unsigned long long*>(count), static_cast<unsigned long long>(value));
#else
  return __atomic_fetch_add(count, value, __ATOMIC_RELAXED);
#endif
}

/// 2^exponent, with the exponent held to the normal range.
TWINKERN_SHARED double power_of_two(int exponent) {
  return bit_cast<double>(static_cast<std::uint64_t>(min(max(exponent, -1022), 1023) + 1023) << 52);
}

/// floor(log2 |x|) for a normal number; -1023 for zero and subnormals.
TWINKERN_SHARED int exponent_of(double x) {
  return static_cast<int>(bit_cast<std::uint64_t>(x) >> 52 & 0x7ff) - 1023;
}

/// Has the layout of std::complex, whose arithmetic is neither available on the GPU nor fixed in its
/// rounding.
template <class T>
struct Complex {
  T re, im;

  friend TWINKERN_SHARED Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
  friend TWINKERN_SHARED Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
  friend TWINKERN_SHARED Complex operator*(Complex a, T b) { return {a.re * b, a.im * b}; }
  friend TWINKERN_SHARED bool operator==(Complex a, Complex b) { return a.re == b.re && a.im == b.im; }
  friend TWINKERN_SHARED bool operator<(Complex a, Complex b) {
    return a.re < b.re || (a.re == b.re && a.im < b.im);
  }
  friend TWINKERN_SHARED bool is_nan(Complex a) { return is_nan(a.re) || is_nan(a.im); }
  friend TWINKERN_SHARED bool is_finite(Complex a) { return is_finite(a.re) && is_finite(a.im); }
  friend TWINKERN_SHARED Complex fma(Complex a, T b, Complex c) {
    return {fma(a.re, b, c.re), fma(a.im, b, c.im)};
  }
  friend TWINKERN_SHARED Complex fma(Complex a, Complex b, Complex c) {
    return {fma(-a.im, b.im, fma(a.re, b.re, c.re)), fma(a.im, b.re, fma(a.re, b.im, c.im))};
  }
};

template <class T>
constexpr bool is_complex = false;
template <class T>
inline constexpr bool is_complex<Complex<T>> = true;

/// A stored value in the type that arithmetic is done in: float for the 16-bit formats, else its own.
template <class T>
TWINKERN_SHARED T unpack(T x) {
  return x;
}

TWINKERN_SHARED float unpack(BFloat16 x) { return bit_cast<float>(static_cast<std::uint32_t>(x.bits) << 16); }

TWINKERN_SHARED float unpack(Float16 x) {
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(x.bits));
  return value;
#else
  const std::uint32_t shifted = (x.bits & 0x7fffU) << 13;
  const std::uint32_t finite = bit_cast<std::uint32_t>(bit_cast<float>(shifted) * 0x1p112F);
  const std::uint32_t special = shifted >= 0x7c00U << 13 ? 0x7f800000U : 0U;
  return bit_cast<float>(finite | special | (x.bits & 0x8000U) << 16);
#endif
}

template <class T>
using Unpacked = decltype(unpack(T{}));

TWINKERN_SHARED BFloat16 round_to_bfloat16(float x) {
  const auto bits = bit_cast<std::uint32_t>(x);
  return {static_cast<std::uint16_t>(is_nan(x) ? 0x7fc0U : (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16)};
}

TWINKERN_SHARED Float16 round_to_float16(float x) {
  const std::uint32_t sign = bit_cast<std::uint32_t>(x) >> 16 & 0x8000U;
  const std::uint32_t bits = bit_cast<std::uint32_t>(x) & 0x7fffffffU;
  std::uint32_t rounded = (bits - (112U << 23) + 0xfffU + (bits >> 13 & 1U)) >> 13;
  // Adding 0.5 rounds a subnormal result at its last place, 2^-24.
  if (bits < 113U << 23) rounded = bit_cast<std::uint32_t>(bit_cast<float>(bits) + 0.5F) & 0x7ffU;
  if (bits >= 143U << 23) rounded = is_nan(x) ? 0x7e00U : 0x7c00U;
  return {static_cast<std::uint16_t>(rounded | sign)};
}

/// Converts between any two element types, rounding to nearest. A real target takes the real part.
template <class To, class From>
TWINKERN_SHARED To convert(From x) {
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (is_complex<To> && is_complex<From>) {
    return {convert<decltype(To::re)>(x.re), convert<decltype(To::re)>(x.im)};
  } else if constexpr (is_complex<To>) {
    return {convert<decltype(To::re)>(x), 0};
  } else if constexpr (is_complex<From>) {
    return convert<To>(x.re);
  } else if constexpr (std::is_same_v<To, Float16>) {
    return round_to_float16(convert<float>(x));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return round_to_bfloat16(convert<float>(x));
  } else {
    return static_cast<To>(unpack(x));
  }
}

template <class T>
TWINKERN_SHARED T element(const void* data, Index at) {
  return static_cast<const T*>(data)[at];
}

/// Reads an element whose type is known only at run time. For passes that are not the bottleneck.
template <class To>
TWINKERN_SHARED To read_as(const void* data, DType dtype, Index at) {
  switch (dtype) {
    case DType::boolean: return convert<To>(element<std::uint8_t>(data, at) != 0 ? 1 : 0);
    case DType::uint8: return convert<To>(element<std::uint8_t>(data, at));
    case DType::int8: return convert<To>(element<std::int8_t>(data, at));
    case DType::int16: return convert<To>(element<std::int16_t>(data, at));
    case DType::uint16: return convert<To>(element<std::uint16_t>(data, at));
    case DType::int32: return convert<To>(element<std::int32_t>(data, at));
    case DType::uint32: return convert<To>(element<std::uint32_t>(data, at));
    case DType::int64: return convert<To>(element<std::int64_t>(data, at));
    case DType::uint64: return convert<To>(element<std::uint64_t>(data, at));
    case DType::float16: return convert<To>(element<Float16>(data, at));
    case DType::bfloat16: return convert<To>(element<BFloat16>(data, at));
    case DType::float32: return convert<To>(element<float>(data, at));
    case DType::float64: return convert<To>(element<double>(data, at));
    case DType::complex64: return convert<To>(element<Complex<float>>(data, at));
    default: return convert<To>(element<Complex<double>>(data, at));
  }
}

TWINKERN_SHARED constexpr bool is_integer(DType dtype) { return dtype < DType::float16; }
TWINKERN_SHARED constexpr bool is_complex_type(DType dtype) { return dtype >= DType::complex64; }
TWINKERN_SHARED constexpr bool is_signed_integer(DType dtype) {
  return dtype == DType::int8 || dtype == DType::int16 || dtype == DType::int32 || dtype == DType::int64;
}

/// Whether results that come from this type are float64 (or complex128) rather than float32.
constexpr bool needs_double(DType dtype) {
  return (dtype >= DType::int32 && dtype <= DType::uint64) || dtype == DType::float64 ||
         dtype == DType::complex128;
}

constexpr DType floating_type(bool is_double, bool complex = false) {
  if (complex) return is_double ? DType::complex128 : DType::complex64;
  return is_double ? DType::float64 : DType::float32;
}

/// Calls `f` with a value of the C++ type that stores a floating-point or complex `dtype`.
template <class F>
void with_floating_type(DType dtype, F&& f) {
  switch (dtype) {
    case DType::float16: return f(Float16{});
    case DType::bfloat16: return f(BFloat16{});
    case DType::float32: return f(float{});
    case DType::float64: return f(double{});
    case DType::complex64: return f(Complex<float>{});
    default: return f(Complex<double>{});
  }
}

/// Calls `f` with an unsigned integer of so many bytes.
template <class F>
void with_unsigned_type(int bytes, F&& f) {
  switch (bytes) {
    case 1: return f(std::uint8_t{});
    case 2: return f(std::uint16_t{});
    case 4: return f(std::uint32_t{});
    default: return f(std::uint64_t{});
  }
}

/// Calls `f` with the flag as a constant.
template <class F>
auto with_flag(bool flag, F&& f) {
  return flag ? f(std::true_type{}) : f(std::false_type{});
}

/// Calls `f` with a float or a double.
template <class F>
auto with_precision(DType dtype, F&& f) {
  return needs_double(dtype) ? f(double{}) : f(float{});
}

}  // namespace twinkern
