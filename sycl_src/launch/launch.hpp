#pragma once

#include <algorithm>
#include <any>
#include <functional>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "array/array.hpp"
#include "launch/kernel.hpp"

namespace pyneedle {

enum class Access : std::uint8_t { read, write, update };

/// An array that a launch touches. An absent optional operand holds no array, and keeps its place.
struct Operand {
  Array array;
  Access access;
};

inline Operand reads(Array array) { return {std::move(array), Access::read}; }
inline Operand writes(Array array) { return {std::move(array), Access::write}; }
inline Operand updates(Array array) { return {std::move(array), Access::update}; }

inline const Buffer* buffer_of(const Operand& operand) { return operand.array.buffer().get(); }
inline bool is_written(const Operand& operand) {
  return operand.array && operand.access != Access::read;
}

/// Defined in `launch/chain.hpp`, which only the kernels that run one include.
struct Chain;

/// What a kernel does to its result before storing it: chain(relu(result + bias + addend)).
/// For a backward kernel, `relu` says that its forward kernel had one.
struct Epilogue {
  int bias = kNoOperand;    ///< operand with one value for each entry of the last axis
  int addend = kNoOperand;  ///< operand with the result's shape and layout
  bool relu = false;
  /// Only the planner attaches one.
  std::shared_ptr<const Chain> chain;

  bool operator==(const Epilogue&) const = default;
};

/// Temporary bytes that live for one launch. A kernel works with any amount in this range.
struct Scratch {
  std::size_t least = 0;
  std::size_t preferred = 0;

  [[nodiscard]] std::size_t most() const { return std::max(least, preferred); }
  bool operator==(const Scratch&) const = default;
};

/// A kernel's settings. They hold no pointer, so a record stays valid when its buffers move.
class Params {
 public:
  Params() = default;

  template <typename T>
    requires std::is_trivially_copyable_v<T>
  explicit Params(const T& value) : value_(value) {}

  template <typename T>
  [[nodiscard]] const T& as() const {
    return std::any_cast<const T&>(value_);
  }

  /// Null if they are of another type.
  template <typename T>
  [[nodiscard]] const T* if_is() const {
    return std::any_cast<T>(&value_);
  }

 private:
  std::any value_;
};

using HostStep = std::function<void(std::span<const Operand>)>;

/// The record of one kernel, fill, copy or host step: all that is needed to run it, now or later.
struct Launch {
  const Kernel* kernel = nullptr;
  Params params;
  /// All on one device. The first is never absent.
  std::vector<Operand> operands;
  Epilogue epilogue;
  Scratch scratch;
  /// Whether running it again on the same inputs changes nothing.
  bool repeatable = true;
  /// What a host step calls with the operands, once the queue is idle.
  HostStep host_step;
  /// Keeps the bytes of a recorded upload.
  std::shared_ptr<const void> host_memory;
  /// Where it was recorded, if the recording keeps origins.
  Origin origin;

  [[nodiscard]] const Array& array(int operand) const { return operands[operand].array; }
  [[nodiscard]] Device& device() const { return operands.front().array.device(); }
};

/// The one way onto a device: submits `record`, or hands it to this thread's Recording.
void launch(Launch record);

/// Throws if the operand has no values yet, or is to be written but is read-only.
void require_usable(const Operand& operand);

/// Backs the operands, finds scratch, queues the work, and bumps the written buffers' versions.
void submit(const Launch& record);

/// Throws if a kernel that has been queued finds a bad label or index. Call it before changing
/// state that depends on one. A Recording leaves it to the replay.
void await_checks(Device& device);

/// Declares work that the host does on `operands`, in order with the kernels around it.
void launch_host_step(std::vector<Operand> operands, HostStep step);

/// Caps the work-groups of a launch; each then loops over its share. Returns the old cap.
int64_t set_max_work_groups(int64_t count);
int64_t max_work_groups();

}  // namespace pyneedle
