#pragma once

#include <algorithm>
#include <any>
#include <functional>
#include <string_view>
#include <type_traits>
#include <vector>

#include "array/array.hpp"

namespace pyneedle {

class Submission;

/// A kind of op: its name, and how to put a record of it on a queue. Compared by address.
struct Kernel {
  std::string_view name;
  void (*submit)(const Submission&);
};

enum class Access : std::uint8_t { read, write, update };

/// An array that a launch touches. An absent optional operand holds no array, and keeps its place.
struct Operand {
  Array array;
  Access access;
};

inline Operand reads(Array array) { return {std::move(array), Access::read}; }
inline Operand writes(Array array) { return {std::move(array), Access::write}; }
inline Operand updates(Array array) { return {std::move(array), Access::update}; }

/// What a kernel does to its result before storing it: relu(result + bias + addend).
struct Epilogue {
  static constexpr int kNone = -1;
  int bias = kNone;    ///< operand with one value for each entry of the last axis
  int addend = kNone;  ///< operand with the result's shape and layout
  bool relu = false;
};

/// Temporary bytes that live for one launch. A kernel works with any amount in this range.
struct Scratch {
  std::size_t least = 0;
  std::size_t preferred = 0;

  [[nodiscard]] std::size_t most() const { return std::max(least, preferred); }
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

 private:
  std::any value_;
};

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
  /// If set, this runs on the host in place of a kernel, once the queue is idle.
  std::function<void()> host_step;

  [[nodiscard]] Device& device() const { return operands.front().array.device(); }
};

/// The one way onto a device: submits `record`, or hands it to this thread's Recording.
void launch(Launch record);

/// Backs the operands, finds scratch, queues the work, and bumps the written buffers' versions.
void submit(const Launch& record);

/// Throws if a kernel that has been queued finds a bad label or index. Call it before changing
/// state that depends on one. A Recording passes it over: its replay does this by itself.
void await_checks(Device& device);

/// Declares work that the host does on `operands`, in order with the kernels around it.
void launch_host_step(std::vector<Operand> operands, std::function<void()> step);

/// While one lives, this thread's launches are kept and not run, and its buffers get no memory.
class Recording {
 public:
  Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  /// This thread's innermost recording, or null.
  static Recording* current();

  std::vector<Launch> launches;

 private:
  Recording* outer_;
  DeferredBacking deferred_;
};

/// Caps the work-groups of a launch; each then loops over its share. Returns the old cap.
int64_t set_max_work_groups(int64_t count);
int64_t max_work_groups();

}  // namespace pyneedle
