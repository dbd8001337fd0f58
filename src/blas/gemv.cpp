/// The GEMV routines of the Fortran and C BLAS, with 32-bit integers, for programs that link or preload them.
#include "twinkern/gemv.hpp"

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <string>

// A program or its BLAS may supply these. Weak references let the dynamic linker find them, or leave them
// null.
extern "C" {
TWINKERN_API __attribute__((weak)) void xerbla_(const char* routine, const int* argument, std::size_t length);
TWINKERN_API __attribute__((weak)) void cblas_xerbla(int argument, const char* routine, const char* format,
                                                     ...);
/// The reference cblas_xerbla swaps the numbers of m and n back when this is set.
TWINKERN_API __attribute__((weak)) extern int RowMajorStrg;
}

namespace {

using std::int64_t;

enum Layout { row_major = 101, column_major = 102 };
enum Transpose { plain = 111, transposed = 112, adjoint = 113, conjugated = 114 };

/// The arguments of a Fortran call: `a` is column-major, m x n.
template <class T>
struct Call {
  bool transpose, conjugate;
  int m, n;
  T alpha;
  const T* a;
  int lda;
  const T* x;
  int incx;
  T beta;
  T* y;
  int incy;

  /// Fortran's number for the first argument that is wrong, or 0.
  int wrong_argument() const {
    if (m < 0) return 2;
    if (n < 0) return 3;
    if (lda < std::max(m, 1)) return 6;
    if (incx == 0) return 8;
    return incy == 0 ? 11 : 0;
  }

  /// BLAS cannot report any other failure, so that ends the program.
  void run() const noexcept {
    if (m == 0 || n == 0 || (alpha == T{0} && beta == T{1})) return;
    const int64_t rows = transpose ? n : m;
    const int64_t columns = transpose ? m : n;
    // A negative increment starts at the far end.
    const auto first = [](auto* data, int64_t length, int64_t step) {
      return step < 0 ? data - (length - 1) * step : data;
    };
    const twinkern::ArrayView result(first(y, rows, incy), {rows}, {incy});
    const twinkern::ConstArrayView matrix(a, {m, n}, {1, lda});
    twinkern::Context context;
    context.device = twinkern::Device::cpu;
    twinkern::gemv(transpose ? matrix.transposed() : matrix, {first(x, columns, incx), {columns}, {incx}},
                   result, {alpha, beta, result, conjugate}, context);
  }
};

[[noreturn]] void stop(const char* routine, int argument) {
  std::fprintf(stderr, "%s: argument %d has an illegal value\n", routine, argument);
  std::exit(EXIT_FAILURE);
}

template <class T>
void fortran_gemv(const char* routine, char operation, Call<T> call) {
  const int letter = std::toupper(static_cast<unsigned char>(operation));
  call.transpose = letter != 'N';
  call.conjugate = letter == 'C';
  const int wrong = letter == 'N' || letter == 'T' || letter == 'C' ? call.wrong_argument() : 1;
  if (wrong == 0) return call.run();
  if (xerbla_ == nullptr) stop(routine, wrong);
  xerbla_(routine, &wrong, std::char_traits<char>::length(routine));
}

template <class T>
void c_gemv(const char* routine, int layout, int operation, Call<T> call) {
  // A row-major matrix is its transpose in column-major order.
  const bool swapped = layout == row_major;
  if (swapped) std::swap(call.m, call.n);
  call.transpose = (operation == transposed || operation == adjoint) != swapped;
  call.conjugate = operation == adjoint || operation == conjugated;
  int wrong = call.wrong_argument() == 0 ? 0 : call.wrong_argument() + 1;
  if (operation < plain || operation > conjugated) wrong = 2;
  if (layout != row_major && layout != column_major) wrong = 1;
  if (wrong == 0) return call.run();
  // Without the reference library's flag nobody will swap the numbers back.
  if (&RowMajorStrg != nullptr) {
    RowMajorStrg = swapped ? 1 : 0;
  } else if (swapped && (wrong == 3 || wrong == 4)) {
    wrong = 7 - wrong;
  }
  if (cblas_xerbla == nullptr) stop(routine, wrong);
  cblas_xerbla(wrong, routine, "");
}

template <class T>
T value_of(T scalar) {
  return scalar;
}

template <class T>
T value_of(const T* scalar) {
  return *scalar;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
/// Both forms for one type. The C form takes real scalars by value and complex ones by address.
#define TWINKERN_GEMV(letter, LETTER, T, Scalar)                                                            \
  extern "C" TWINKERN_API void letter##gemv_(const char* operation, const int* m, const int* n,             \
                                             const T* alpha, const T* a, const int* lda, const T* x,        \
                                             const int* incx, const T* beta, T* y, const int* incy) {       \
    fortran_gemv<T>(#LETTER "GEMV ", *operation,                                                            \
                    {false, false, *m, *n, *alpha, a, *lda, x, *incx, *beta, y, *incy});                    \
  }                                                                                                         \
  extern "C" TWINKERN_API void cblas_##letter##gemv(int layout, int operation, int m, int n, Scalar alpha,  \
                                                    const T* a, int lda, const T* x, int incx, Scalar beta, \
                                                    T* y, int incy) {                                       \
    c_gemv<T>("cblas_" #letter "gemv", layout, operation,                                                   \
              {false, false, m, n, value_of(alpha), a, lda, x, incx, value_of(beta), y, incy});             \
  }
// NOLINTEND(bugprone-macro-parentheses)

TWINKERN_GEMV(s, S, float, float)
TWINKERN_GEMV(d, D, double, double)
TWINKERN_GEMV(c, C, std::complex<float>, const std::complex<float>*)
TWINKERN_GEMV(z, Z, std::complex<double>, const std::complex<double>*)
