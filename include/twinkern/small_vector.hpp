#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <type_traits>
#include <vector>

namespace twinkern {

/// A vector that allocates nothing up to `Inline` elements. It has std::vector's common members, and converts
/// to and from one.
template <class T, std::size_t Inline>
class SmallVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  using value_type = T;
  using size_type = std::size_t;
  using iterator = T*;
  using const_iterator = const T*;

  SmallVector() = default;
  explicit SmallVector(size_type count, T value = T{}) { resize(count, value); }
  template <std::input_iterator Iterator>
  SmallVector(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(*first);
  }
  SmallVector(std::initializer_list<T> values) : SmallVector(values.begin(), values.end()) {}
  SmallVector(const std::vector<T>& values) : SmallVector(values.begin(), values.end()) {}
  SmallVector(const SmallVector& other) { *this = other; }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { deallocate(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this == &other) return *this;
    reserve(other.size_);
    // A copy of fixed length is a few instructions.
    other.size_ <= Inline ? std::memcpy(data_, other.data_, sizeof(room_))
                          : std::memcpy(data_, other.data_, other.size_ * sizeof(T));
    size_ = other.size_;
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this == &other) return *this;
    deallocate();
    take(other);
    return *this;
  }

  operator std::vector<T>() const { return std::vector<T>(begin(), end()); }

  size_type size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  auto rbegin() { return std::reverse_iterator(end()); }
  auto rbegin() const { return std::reverse_iterator(end()); }
  auto rend() { return std::reverse_iterator(begin()); }
  auto rend() const { return std::reverse_iterator(begin()); }
  T& operator[](size_type i) { return data_[i]; }
  const T& operator[](size_type i) const { return data_[i]; }
  T& at(size_type i) { return data_[checked(i)]; }
  const T& at(size_type i) const { return data_[checked(i)]; }
  T& front() { return data_[0]; }
  const T& front() const { return data_[0]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  void reserve(size_type count) {
    if (count > capacity_) grow(count);
  }
  void resize(size_type count, T value = T{}) {
    reserve(count);
    for (size_type i = size_; i < count; ++i) data_[i] = value;
    size_ = count;
  }
  void clear() { size_ = 0; }
  void assign(size_type count, T value) { *this = SmallVector(count, value); }
  template <std::input_iterator Iterator>
  void assign(Iterator first, Iterator last) {
    *this = SmallVector(first, last);
  }
  void push_back(T value) {
    reserve(size_ + 1);
    data_[size_++] = value;
  }
  void pop_back() { --size_; }

  T* insert(const T* before, size_type count, T value) {
    const std::ptrdiff_t place = before - data_;
    resize(size_ + count, value);
    std::rotate(data_ + place, end() - count, end());
    return data_ + place;
  }
  T* insert(const T* before, T value) { return insert(before, 1, value); }
  T* erase(const T* first, const T* last) {
    T* place = data_ + (first - data_);
    size_ = std::copy(last, const_iterator{end()}, place) - data_;
    return place;
  }
  T* erase(const T* position) { return erase(position, position + 1); }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const T& x, const T& y) { return x == y; });
  }
  friend bool operator<(const SmallVector& a, const SmallVector& b) {
    return std::lexicographical_compare(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  T* room() { return reinterpret_cast<T*>(room_); }

  size_type checked(size_type i) const {
    if (i >= size_) throw std::out_of_range("SmallVector::at");
    return i;
  }

  __attribute__((noinline)) void grow(size_type count) {
    const size_type capacity = std::max(count, 2 * capacity_);
    T* larger = std::allocator<T>().allocate(capacity);
    std::memcpy(larger, data_, size_ * sizeof(T));
    deallocate();
    data_ = larger;
    capacity_ = capacity;
  }

  void deallocate() {
    if (capacity_ > Inline) std::allocator<T>().deallocate(data_, capacity_);
  }

  void take(SmallVector& other) {
    std::memcpy(room_, other.room_, sizeof(room_));
    data_ = other.capacity_ > Inline ? other.data_ : room();
    size_ = other.size_;
    capacity_ = other.capacity_;
    other.data_ = other.room();
    other.size_ = 0;
    other.capacity_ = Inline;
  }

  alignas(T) std::byte room_[Inline * sizeof(T)] = {};
  T* data_ = room();
  size_type size_ = 0, capacity_ = Inline;
};

}  // namespace twinkern
