#pragma once

#include <span>

#include "launch/recording.hpp"
#include "plan/structure.hpp"

namespace pyneedle::plan {

/// What fills a slot: a buffer, from its element `start` on.
struct Binding {
  std::shared_ptr<Buffer> buffer;
  int64_t start = 0;
};
using Bindings = std::vector<Binding>;

/// A recording, taken apart into the structure that chooses a plan and the values that it runs on.
struct Call {
  /// Takes the launches out of `recording`. Its buffers that are still held elsewhere are the
  /// results, but for those of `stand_ins`, which are inputs.
  explicit Call(Recording& recording, std::span<const Array> stand_ins = {});

  /// After a replay: the results may be read, and each buffer has the version that was recorded.
  void finish();

  Structure structure;
  /// One for each slot. A temporary's buffer only tells what the replay's is labelled with.
  Bindings bindings;
  /// The records without their operands, and the elementwise ones' constants.
  std::vector<Launch> records;
  std::vector<Scalar> constants;
  bool awaits_checks;
  bool is_finished = false;

 private:
  std::vector<std::uint64_t> versions_;
};

/// Whether the buffer of a written input overlaps that of another input.
bool writes_shared_memory(std::span<const Slot> slots, const Bindings& bindings);

}  // namespace pyneedle::plan
