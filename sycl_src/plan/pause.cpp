#include "plan/pause.hpp"

namespace pyneedle::plan {

const Kernel kPause{.name = "pause", .submit = [](const Submission&) {}};

void record_pause(Device& device) {
  const Recording* recording = Recording::current();
  if (recording == nullptr ||
      std::ranges::count(recording->launches, &kPause, &Launch::kernel) > 0) {
    fail<RecordingError>("a pause belongs in a recording that has none yet");
  }
  // A launch names its device through its first operand.
  launch({.kernel = &kPause, .operands = {writes(Array::empty(device, {0}, DType::uint8))}});
}

}  // namespace pyneedle::plan
