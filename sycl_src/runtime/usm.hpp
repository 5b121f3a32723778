#pragma once

#include <memory>
#include <sycl/sycl.hpp>

namespace pyneedle {

struct UsmFree {
  sycl::context context;

  void operator()(void* memory) const {
    try {
      sycl::free(memory, context);
    } catch (const sycl::exception&) {
      return;  // after a kernel's fault CUDA refuses even this, and the next wait says so
    }
  }
};

/// USM that is no pool's.
template <typename T>
using UsmPointer = std::unique_ptr<T, UsmFree>;

}  // namespace pyneedle
