#pragma once

// Making arrays again from the launches that made them, as `checkpoint` does.

#include <span>
#include <unordered_map>

#include "launch/recording.hpp"

namespace pyneedle::plan {

/// Launches that make some arrays from others. It holds no memory.
class Recipe {
 public:
  /// Launches the work, on the buffers of arrays like those that it was written for.
  [[nodiscard]] std::vector<Array> run(std::span<const Array> inputs) const;

 private:
  friend class Transcript;

  // All of these lie on placeholders.
  std::vector<Launch> launches_;
  std::vector<Array> inputs_;
  std::vector<Array> outputs_;
};

/// A copy of some launches. It keeps alive only the buffers that it could not make again: those
/// that existed before, and those that came from the host or from a generator.
class Transcript {
 public:
  explicit Transcript(bool keeps_origins) : keeps_origins_(keeps_origins) {}
  explicit Transcript(const Recording& recording);

  /// Runs `work`, and adds this thread's launches.
  void follow(const std::function<void()>& work);

  struct Extract {
    Recipe recipe;
    std::vector<Array> inputs;
    /// The positions of the wanted arrays that the recipe makes, in its order.
    std::vector<std::size_t> made;
  };

  /// A recipe for those of `wanted` that can be made again from what the buffers now hold.
  [[nodiscard]] Extract extract(std::span<const Array> wanted) const;

 private:
  struct Entry {
    /// So that no other buffer gets its address.
    std::weak_ptr<Buffer> buffer;
    std::shared_ptr<Buffer> placeholder;
    /// A view of it, if it cannot be made again.
    Array kept;
    /// The first launch that would find a kept buffer as it is now.
    std::size_t unchanged_from = 0;
  };

  /// `is_new` tells, at a buffer's first use, whether it was made for these launches.
  void note(const Launch& record, bool (*is_new)(const Buffer&));
  [[nodiscard]] const Entry& entry_of(const Operand& noted) const;
  [[nodiscard]] std::unordered_map<const Entry*, bool> find_remakeable() const;

  bool keeps_origins_ = false;
  std::vector<Launch> launches_;
  std::unordered_map<const Buffer*, Entry> entries_;
  std::unordered_map<const Buffer*, const Entry*> by_placeholder_;
};

}  // namespace pyneedle::plan
