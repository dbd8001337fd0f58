#include "base/errors.hpp"

#include <iomanip>

namespace twinkern {

std::string describe(const Shape& shape) {
  if (shape.empty()) return "a scalar";
  std::string text;
  for (const std::int64_t extent : shape) text += (text.empty() ? "" : "x") + std::to_string(extent);
  return shape.size() == 1 ? "of length " + text : text;
}

std::string describe_bytes(double bytes) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << std::fixed << std::setprecision(1);
  if (bytes < 1e9) {
    text << bytes / 1e6 << " MB";
  } else {
    text << bytes / 1e9 << " GB";
  }
  return text.str();
}

}  // namespace twinkern
