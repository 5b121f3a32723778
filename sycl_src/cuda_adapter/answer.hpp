#pragma once

#include <cstring>
#include <string>
#include <type_traits>

#include "cuda_adapter/errors.hpp"

namespace pyneedle::cuda {

/// Where a `GetInfo` call wants its answer, its answer's size, or both.
struct Answer {
  std::size_t room;
  void* out;
  std::size_t* size;

  /// `T` is never deduced: it must be the type that ur_api.h gives the query.
  template <typename T>
  void as(const std::type_identity_t<T>& value) const {
    bytes(static_cast<const void*>(&value), sizeof(T));  // NOLINT(bugprone-sizeof-expression)
  }

  void text(const std::string& value) const { bytes(value.c_str(), value.size() + 1); }

  void empty_list() const { bytes(nullptr, 0); }

  [[noreturn]] static void unknown() { throw Refusal(UR_RESULT_ERROR_UNSUPPORTED_ENUMERATION); }

 private:
  void bytes(const void* value, std::size_t count) const {
    if (size != nullptr) *size = count;
    if (out == nullptr || count == 0) return;
    require(room >= count, UR_RESULT_ERROR_INVALID_SIZE);
    std::memcpy(out, value, count);
  }
};

}  // namespace pyneedle::cuda
