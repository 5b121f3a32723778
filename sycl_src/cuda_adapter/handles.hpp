#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <type_traits>

#include "cuda_adapter/table.hpp"

namespace pyneedle::cuda {

/// The loader finds an object's adapter through the object's first word. So a handle has this one
/// base, and no virtual function.
class Handle {
 public:
  Handle() = default;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

 private:
  [[maybe_unused]] const Table* functions_ = &functions();
};

/// A handle that lives until SYCL, and every object that needs it, has released it.
struct CountedHandle : Handle {
  std::atomic<std::uint32_t> references = 1;
};

template <typename Object>
void retain(Object* object) {
  object->references.fetch_add(1, std::memory_order_relaxed);
}

template <typename Object>
void release(Object* object) {
  static_assert(!std::is_polymorphic_v<Object>);
  if (object->references.fetch_sub(1, std::memory_order_acq_rel) == 1) {
    std::default_delete<Object>()(object);
  }
}

/// Retains or releases an object that lasts as long as the process.
template <typename Object>
void keep(Object* /*object*/) {}

struct Release {
  template <typename Object>
  void operator()(Object* object) const {
    release(object);
  }
};

/// One object's reference to another.
template <typename Object>
using Reference = std::unique_ptr<Object, Release>;

template <typename Object>
Reference<Object> reference_to(Object* object) {
  retain(object);
  return Reference<Object>(object);
}

/// Makes an object, and gives SYCL its first reference.
template <typename Object, typename... Arguments>
void hand_over(Object** out, Arguments&&... arguments) {
  *out = std::make_unique<Object>(std::forward<Arguments>(arguments)...).release();
}

/// Answers a call that lists handles, of which the adapter has this one or, if null, none.
template <typename Object>
void list_one(Object* object, std::uint32_t room, Object** out, std::uint32_t* count) {
  if (count != nullptr) *count = object == nullptr ? 0 : 1;
  if (object != nullptr && out != nullptr && room > 0) *out = object;
}

}  // namespace pyneedle::cuda
