#pragma once

#include <sstream>
#include <string>

#include "twinkern/array.hpp"

namespace twinkern {

/// "91x109x91"
std::string describe(const Shape& shape);
/// "1.5 GB"
std::string describe_bytes(double bytes);

/// A message: the operation's name followed by the parts.
template <class... Parts>
std::string compose(const char* operation, const Parts&... parts) {
  std::ostringstream message;
  message.imbue(std::locale::classic());
  ((message << operation << ": ") << ... << parts);
  return message.str();
}

template <class... Parts>
[[noreturn]] void fail(Error::Kind kind, const char* operation, const Parts&... parts) {
  throw Error(kind, compose(operation, parts...));
}

template <class... Parts>
[[noreturn]] void bad_value(const char* operation, const Parts&... parts) {
  fail(Error::Kind::value, operation, parts...);
}

template <class... Parts>
[[noreturn]] void bad_type(const char* operation, const Parts&... parts) {
  fail(Error::Kind::type, operation, parts...);
}

}  // namespace twinkern
