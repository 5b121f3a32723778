#pragma once

#include <chrono>
#include <deque>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/origin.hpp"
#include "memory/label.hpp"
#include "memory/upstream.hpp"

namespace pyneedle {

/// The life of one block or segment. Events are numbered from 1; event 0 is "before the trace".
struct Lifetime {
  static constexpr std::int64_t kNever = INT64_MAX;

  std::uint64_t id = 0;  ///< unique among the blocks and segments of a pool
  bool is_segment = false;
  UsmKind kind = UsmKind::device;
  std::size_t bytes = 0;
  std::size_t requested = 0;
  std::uintptr_t address = 0;
  std::uint64_t segment = 0;  ///< the id of the segment that it lies in
  Label label;
  Origin origin;
  std::uint32_t saved_by = 0;  ///< the first op that kept it for backward
  std::uint32_t release_stack = 0;
  std::int64_t born = 0;
  std::int64_t died = kNever;
  std::int64_t born_ns = 0;
  std::int64_t died_ns = 0;

  [[nodiscard]] bool is_live_at(std::int64_t event) const { return born <= event && event < died; }
};

/// What is learnt about a block after it was allocated. Zero and empty fields change nothing.
struct Annotation {
  std::string_view kernel;
  std::uint32_t module = 0;
  std::uint32_t role = 0;
  std::uint32_t saved_by = 0;
};

/// A pool's history. Thread-safe.
///
/// Past its bound it forgets what was released longest ago, but never what is live now or was
/// live at the peak: those two stay exact however long the run is.
class Trace {
 public:
  struct Totals {
    std::int64_t events = 0;
    std::int64_t dropped_events = 0;
    std::int64_t complete_from = 0;  ///< nothing that was live at or after this event is missing
    std::int64_t peak_event = 0;
    std::int64_t elapsed_ns = 0;
    std::size_t peak_live_bytes = 0;
    std::size_t peak_reserved_bytes = 0;
  };

  struct Snapshot {
    Totals totals;
    std::vector<Lifetime> lifetimes;  ///< by birth
  };

  explicit Trace(std::size_t max_events) : max_released_(max_events / 2) {}

  /// Takes over something that was live before the trace began.
  void inherit(const Lifetime& lifetime);
  void begin(Lifetime lifetime);
  void end(std::uint64_t id, std::uint32_t stack);
  void annotate(std::uint64_t id, const Annotation& annotation);

  [[nodiscard]] std::int64_t events() const;
  [[nodiscard]] Snapshot snapshot() const;
  [[nodiscard]] std::vector<Lifetime> live_blocks() const;

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] std::int64_t now_ns() const;
  void add(const Lifetime& lifetime);
  void forget_oldest();

  std::size_t max_released_;
  Clock::time_point start_ = Clock::now();

  mutable std::mutex mutex_;
  Totals totals_;
  std::size_t live_bytes_ = 0;
  std::size_t reserved_bytes_ = 0;
  std::unordered_map<std::uint64_t, Lifetime> live_;
  std::deque<Lifetime> released_;
  std::vector<Lifetime> kept_for_peak_;
};

/// A trace as text: its totals, what was live at the peak, and what is new and still live.
std::string summarise(const Trace::Snapshot& snapshot);

}  // namespace pyneedle
