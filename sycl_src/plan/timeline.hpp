#pragma once

#include <memory_resource>
#include <span>
#include <unordered_map>

#include "plan/loops.hpp"

namespace pyneedle::plan {

int64_t padded_bytes(std::size_t bytes);
int64_t scratch_bytes(const Launch& record);

/// When a program uses each buffer, and how many bytes of temporaries and scratch are live at each
/// step. A change to the program ends its use.
class Timeline {
 public:
  /// In order, each once.
  using Steps = std::span<const std::size_t>;

  struct Life {
    std::shared_ptr<Buffer> buffer;
    bool is_temporary = false;
    /// Backward finds a maximum's place by comparing, so such a value must keep its last bit.
    bool is_compared = false;
    /// 0 unless it is a temporary, or a result whose memory temporaries share.
    int64_t whole_bytes = 0;
    /// The loop that alone uses it, and so needs only a slice of it.
    const Loop* loop = nullptr;
    /// The first and last step at which it is live. Any other use in a loop spans all of that loop.
    std::size_t from = 0;
    std::size_t to = 0;
    Steps uses;
    Steps writes;

    [[nodiscard]] int64_t bytes() const {
      return loop == nullptr ? whole_bytes : whole_bytes / loop->slices;
    }
  };

  /// A step that lies this share of the peak below it counts 1/e as much in `worth`.
  static constexpr double kUsualNearness = 0.15;

  explicit Timeline(const Program& program, double nearness = kUsualNearness);
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;

  /// In order of first use.
  [[nodiscard]] const std::vector<Life>& lives() const { return lives_; }
  /// Null for a buffer that the program does not use.
  [[nodiscard]] const Life* find(const Buffer* buffer) const;
  [[nodiscard]] const Life& life(const Operand& operand) const { return *find(buffer_of(operand)); }

  /// Null outside the loops.
  [[nodiscard]] const Loop* loop_at(std::size_t step) const { return loop_at_[step]; }
  /// The marks of the loop around `step`, or else `step`.
  [[nodiscard]] std::size_t start_of(std::size_t step) const {
    return loop_at_[step] == nullptr ? step : loop_at_[step]->begin;
  }
  [[nodiscard]] std::size_t end_of(std::size_t step) const {
    return loop_at_[step] == nullptr ? step : loop_at_[step]->end;
  }

  /// An input that is last used at `step`, and over which that step could store a new temporary.
  [[nodiscard]] const Life* donor_at(std::size_t step) const { return donors_[step]; }
  /// What the step saves so.
  [[nodiscard]] int64_t reused_at(std::size_t step) const { return reused_[step]; }

  [[nodiscard]] std::span<const int64_t> live() const { return live_; }
  /// The bytes that are live just before `step`.
  [[nodiscard]] int64_t carried_into(std::size_t step) const { return carried_[step]; }
  /// The first step at which the most bytes are live.
  [[nodiscard]] std::size_t peak() const { return peak_; }
  [[nodiscard]] int64_t peak_bytes() const { return live_[peak_]; }

  /// What it is worth to free a byte during steps [from, to): more, the nearer they are to the peak
  /// in their own use of memory.
  [[nodiscard]] double worth(std::size_t from, std::size_t to) const {
    return worth_before_[to] - worth_before_[from];
  }

  /// Whether one of `steps` lies in [from, to).
  static bool any_in(Steps steps, std::size_t from, std::size_t to);
  [[nodiscard]] Steps hidden_effects() const { return hidden_effects_; }

 private:
  void list_uses(const Program& program);
  void find_extent(Life& life, const Program& program, std::size_t pause) const;
  void find_donor(const Launch& record, std::size_t step);
  void add_up(const Program& program, double nearness);

  std::vector<Life> lives_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<const Buffer*, std::size_t> index_{&memory_};
  /// What the lives' uses and writes point into.
  std::vector<std::size_t> steps_;
  std::vector<Loop> loops_;
  std::vector<const Loop*> loop_at_;
  std::vector<std::size_t> hidden_effects_;
  std::vector<const Life*> donors_;
  std::vector<int64_t> reused_;
  std::vector<int64_t> live_;
  std::vector<int64_t> carried_;
  std::vector<double> worth_before_;
  std::size_t peak_ = 0;
};

}  // namespace pyneedle::plan
