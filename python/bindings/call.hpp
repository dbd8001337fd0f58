#pragma once

#include "binding.hpp"

namespace twinkern::python {

/// One call from Python: turns its arguments into views and numbers, keeps them alive until the kernels have
/// read them, and allocates its results. NumPy's arrays and Python's own numbers need no Python code; all
/// else goes through twinkern/_arrays.py and _arguments.py.
class Call {
 public:
  /// The first array decides the kind of the results, the GPU and the stream. With no `argument` there is
  /// none, and results are NumPy's.
  Call(const char* name, const char* argument, nb::handle first, nb::handle device, nb::handle threads);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  const std::string& name() const { return name_; }
  const ConstArrayView& first() const { return first_view_; }
  /// The arrays are ArraySpecs, so only the results' specs are wanted.
  bool inferring() const { return first_view_.memory == Memory::none; }

  ConstArrayView view(const char* argument, nb::handle array);
  std::optional<ConstArrayView> optional_view(const char* argument, nb::handle array);

  int small_integer(const char* argument, nb::handle value) const;
  double real(const char* argument, nb::handle value) const;
  std::complex<double> complex(const char* argument, nb::handle value) const;
  static bool flag(nb::handle value);

  /// Where result `index` goes: into `out`, or if that is None into an array that is made when it is needed.
  Output output(nb::handle out, int index = 0);
  nb::object result(int index = 0);

  /// A call on at most this many elements on the host keeps the GIL, as NumPy's do. Releasing it takes a
  /// sixth of such a call, or 5 ms if another thread takes it.
  void expect_at_most(double elements) { brief_ = elements <= 16384 && context_.device != Device::gpu; }

  /// Calls `work(context)`, without the GIL unless it is brief.
  template <class Work>
  void run(const Work& work) {
    keeps_gil_ = brief_ && all_on_host_;
    if (keeps_gil_) return work(context_);
    const nb::gil_scoped_release released;
    try {
      work(context_);
    } catch (...) {
      wait_if_borrowing();
      throw;
    }
    wait_if_borrowing();
  }

  /// The one result of `work(output, context)`, or if inferring that of `infer()`.
  template <class Infer, class Work>
  nb::object produce(nb::handle out, const Infer& infer, const Work& work) {
    if (inferring()) return nb::cast(infer());
    const Output destination = output(out);
    run([&](const Context& context) { work(destination, context); });
    return result();
  }

 private:
  enum class Access { read, write };

  void take_settings();
  ConstArrayView describe(const char* argument, nb::handle array, nb::handle library, Access access);
  void order_after(const char* argument, nb::handle array, nb::handle library, int gpu);
  ArrayView allocate(int index, const Shape& shape, DType dtype, const Shape& strides);
  void wait_if_borrowing() const;

  std::string name_;
  nb::object first_;
  nb::object library_;  ///< Of the first array. Null for NumPy.
  ConstArrayView first_view_;
  Context context_;
  nb::object progress_;
  std::vector<nb::object> kept_;
  nb::object results_[2];
  bool given_[2] = {};
  /// Some GPU array could be freed or changed by a library that does not wait for our stream.
  bool borrowing_ = false;
  bool brief_ = false, all_on_host_ = true, keeps_gil_ = false;
};

}  // namespace twinkern::python
