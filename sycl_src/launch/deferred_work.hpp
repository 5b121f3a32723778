#pragma once

#include <unordered_map>

#include "launch/recording.hpp"

namespace pyneedle {

/// The launches that would give some buffers their first values, each run only if it is asked for.
///
/// Until then a buffer is pending and has no memory. The launches are kept on placeholders, so they
/// hold no buffer alive, and what one buffer gets does not depend on what became of the others.
class DeferredWork {
 public:
  explicit DeferredWork(bool keeps_origins) : recording_(keeps_origins) {}

  /// Adds what this thread does in `work`. Call `compute` before any other work is launched.
  void record(const std::function<void()>& work) { recording_.record(work); }

  [[nodiscard]] bool awaits(const Array& array) const {
    return array.buffer()->awaits(&recording_);
  }

  /// The bytes of each buffer that is alive and still pending.
  [[nodiscard]] std::vector<Array> waiting() const;

  /// Gives these buffers their values. It also runs every launch that depends on a buffer which
  /// already has values, since those may change.
  void compute(std::span<const Array> wanted);

  /// Gives the buffer memory and no values, for a caller that will write all of it.
  void provide(const Array& array) const;
  /// Makes such a buffer pending again.
  void withdraw(const Array& array) const { array.buffer()->await(recording_); }

 private:
  using Buffers = std::unordered_map<const Buffer*, std::shared_ptr<Buffer>>;

  void move_to_placeholders();
  [[nodiscard]] std::vector<bool> find_urgent(Buffers& wanted) const;
  [[nodiscard]] std::vector<Launch> launches_for(const Buffers& wanted,
                                                 const std::vector<bool>& urgent) const;
  void run(std::vector<Launch> launches, Buffers buffers) const;

  Recording recording_;
  std::vector<Launch> launches_;
  /// By the buffer that it stands for.
  Buffers placeholders_;
  /// By placeholder. A weak pointer also keeps a dead buffer's address from being used again.
  std::unordered_map<const Buffer*, std::weak_ptr<Buffer>> originals_;
};

}  // namespace pyneedle
