#pragma once

#include <mutex>

#include "cuda_adapter/device.hpp"

/// A card's primary context, which every CUDA library in the process shares.
struct ur_context_handle_t_ : pyneedle::cuda::CountedHandle {
  explicit ur_context_handle_t_(ur_device_handle_t card) : device(card) {}
  ~ur_context_handle_t_();

  /// Retained at first use, since it takes hundreds of megabytes on the card, and dpctl makes a
  /// SYCL context for every device that it sees.
  CUcontext native();

  ur_device_handle_t device;

 private:
  std::mutex retaining_;
  std::atomic<CUcontext> native_ = nullptr;
};
