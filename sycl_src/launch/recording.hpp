#pragma once

// Keeping launches for later, which the planner needs and kernels do not.

#include <stdexcept>
#include <utility>

#include "launch/launch.hpp"

namespace pyneedle {

/// Work that a Recording cannot hold. Python sees CaptureError.
struct RecordingError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Gives a variable a value for as long as this lives.
template <typename T>
class Setting {
 public:
  Setting(T& variable, T value) : variable_(variable), before_(std::exchange(variable, value)) {}
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting() { variable_ = before_; }

 private:
  T& variable_;
  T before_;
};

/// Launches that were kept and not run, and the buffers that were made meanwhile.
///
/// A recorded write counts in its buffer's version at once, as autograd needs.
class Recording : public Deferral {
 public:
  explicit Recording(bool keeps_origins = false) : Deferral(keeps_origins) {}
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() { discard(); }

  /// Adds what this thread does in `work`.
  void record(const std::function<void()>& work) {
    const Setting<Deferral*> recording(innermost(), this);
    work();
  }

  /// Forgets the launches, and takes their writes out of the versions.
  void discard();

  /// This thread's innermost recording, or null.
  static Recording* current() { return static_cast<Recording*>(innermost()); }

  std::vector<Launch> launches;
  /// Whether `await_checks` was called, so that a replay must not end before the checks have.
  bool awaits_checks = false;
};

/// Runs `work` at once, even inside a Recording.
void unrecorded(const std::function<void()>& work);

/// Runs `work`, and shows `listener` each launch of this thread before it is queued or recorded.
void listen(const std::function<void(const Launch&)>& listener, const std::function<void()>& work);
bool has_listener();

/// `submit`, with scratch that the caller has set aside.
void submit(const Launch& record, std::span<std::byte> scratch);

}  // namespace pyneedle
