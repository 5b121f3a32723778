#pragma once

// The launcher's finer controls, which capture needs and kernels do not.

#include <span>
#include <stdexcept>

#include "launch/launch.hpp"

namespace pyneedle {

/// Work that a Recording cannot hold. Python sees CaptureError.
struct RecordingError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// `submit`, with scratch that the caller has set aside.
void submit(const Launch& record, std::span<std::byte> scratch);

/// While one lives, this thread's launches run at once, even inside a Recording.
class Unrecorded {
 public:
  Unrecorded();
  Unrecorded(const Unrecorded&) = delete;
  Unrecorded& operator=(const Unrecorded&) = delete;
  ~Unrecorded();

 private:
  Recording* paused_;
};

}  // namespace pyneedle
