#pragma once

#include <unordered_map>

#include "plan/program.hpp"

namespace pyneedle::plan {

int64_t padded_bytes(std::size_t bytes);
int64_t scratch_bytes(const Launch& record);

/// When a program uses each buffer, and how many bytes of temporaries and scratch are live at each
/// step. A change to the program ends its use.
class Timeline {
 public:
  /// Steps are listed in order, each once.
  struct Life {
    std::shared_ptr<Buffer> buffer;
    /// 0 unless it is a temporary.
    int64_t bytes = 0;
    std::vector<std::size_t> uses;
    std::vector<std::size_t> writes;
  };

  explicit Timeline(const Program& program);

  /// In order of first use.
  [[nodiscard]] const std::vector<Life>& lives() const { return lives_; }
  /// Null for a buffer that the program does not use.
  [[nodiscard]] const Life* find(const Buffer* buffer) const;
  [[nodiscard]] const Life& life(const Operand& operand) const { return *find(buffer_of(operand)); }

  [[nodiscard]] int64_t live_at(std::size_t step) const { return live_[step]; }
  /// The bytes that are live just before `step`.
  [[nodiscard]] int64_t carried_into(std::size_t step) const { return carried_[step]; }
  /// The first step at which the most bytes are live.
  [[nodiscard]] std::size_t peak() const { return peak_; }
  [[nodiscard]] int64_t peak_bytes() const { return live_[peak_]; }
  [[nodiscard]] int64_t largest_temporary() const { return largest_; }

  /// What it is worth to free a byte during steps [from, to): more, the nearer they are to the peak
  /// in their own use of memory.
  [[nodiscard]] double worth(std::size_t from, std::size_t to) const {
    return worth_before_[to] - worth_before_[from];
  }

  /// Whether one of `steps` lies in [from, to).
  static bool any_in(const std::vector<std::size_t>& steps, std::size_t from, std::size_t to);
  [[nodiscard]] const std::vector<std::size_t>& hidden_effects() const { return hidden_effects_; }

 private:
  void add_up(const Program& program);

  std::vector<Life> lives_;
  std::unordered_map<const Buffer*, std::size_t> index_;
  std::vector<std::size_t> hidden_effects_;
  std::vector<int64_t> live_;
  std::vector<int64_t> carried_;
  std::vector<double> worth_before_;
  std::size_t peak_ = 0;
  int64_t largest_ = 0;
};

}  // namespace pyneedle::plan
