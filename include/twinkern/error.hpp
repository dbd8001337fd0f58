#pragma once

#include <stdexcept>
#include <string>

#define TWINKERN_API __attribute__((visibility("default")))

namespace twinkern {

/// Every failure of the library. The message names the operation, the argument and the remedy, and the
/// library stays usable afterwards.
class TWINKERN_API Error : public std::runtime_error {
 public:
  enum class Kind {
    value,          ///< An argument's value or shape is not allowed.
    type,           ///< An array's element type is not allowed.
    memory,         ///< The host or the GPU has too little memory.
    device,         ///< There is no GPU, or CUDA failed.
    not_converged,  ///< An iteration stopped short of its tolerance.
  };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  Kind kind() const noexcept { return kind_; }

 private:
  Kind kind_;
};

}  // namespace twinkern
