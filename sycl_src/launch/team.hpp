#pragma once

#include <sycl/sycl.hpp>

#include "base/compiler.hpp"

namespace pyneedle {

/// The most work-items in a group, and local bytes for it, that a GPU schedule may count on.
inline constexpr int kTeamSize = 256;
inline constexpr std::int64_t kMaxTeamBytes = 48 << 10;

/// One work-item's view of the `Size` work-items that share a task and its local memory.
template <int Size>
class Team {
 public:
  explicit Team(const sycl::nd_item<1>& item) : item_(item) {}

  /// In [0, Size). Neighbouring members should touch neighbouring memory.
  [[nodiscard]] PYNEEDLE_INLINE int member() const {
    const auto id = static_cast<unsigned>(item_.get_local_id(0));
    __builtin_assume(id < Size);
    return static_cast<int>(id);
  }

  /// Every member must reach it.
  PYNEEDLE_INLINE void barrier() const { sycl::group_barrier(item_.get_group()); }

 private:
  sycl::nd_item<1> item_;
};

}  // namespace pyneedle
