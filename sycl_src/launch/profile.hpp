#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>

#include "launch/launch.hpp"

namespace pyneedle {

/// Times every launch of the process between `start` and `stop`. Thread-safe.
///
/// Each launch is waited for and timed by the host's clock, so queues need no profiling property,
/// which would slow them at all times.
class Profile {
 public:
  using Clock = std::chrono::steady_clock;

  /// The launches of one kernel on one set of shapes.
  struct Case {
    std::string kernel;
    std::string device;
    std::vector<std::optional<std::vector<int64_t>>> shapes;  ///< none for an absent operand
    int64_t bytes = 0;                                        ///< read and written by one launch
    int64_t flops = 0;  ///< of one launch; 0 unless it multiplies matrices
    auto operator<=>(const Case&) const = default;
  };

  struct Tally {
    int64_t index = 0;
    int64_t calls = 0;
    int64_t total_ns = 0;
    int64_t best_ns = INT64_MAX;
  };

  /// The index of a case, a start and a duration in nanoseconds.
  using Span = std::array<int64_t, 3>;

  /// Tallies are always complete. Spans past `max_spans` are left out.
  explicit Profile(std::size_t max_spans) : max_spans_(max_spans) {}

  static void start(std::shared_ptr<Profile> profile);
  static void stop(const std::shared_ptr<Profile>& profile);
  static bool any_running();

  /// Adds a finished launch to every running profile.
  static void note(const Launch& record, Clock::time_point start, Clock::time_point end);

  [[nodiscard]] std::map<Case, Tally> tallies() const;
  [[nodiscard]] std::vector<Span> spans() const;

 private:
  std::size_t max_spans_;
  Clock::time_point start_ = Clock::now();
  std::map<Case, Tally> tallies_;
  std::vector<Span> spans_;
};

}  // namespace pyneedle
