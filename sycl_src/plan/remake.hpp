#pragma once

#include "plan/levels.hpp"
#include "plan/timeline.hpp"

namespace pyneedle::plan {

/// For a buffer, all that hold its values. It keeps them, so that no address is used twice.
using Family = std::vector<std::shared_ptr<Buffer>>;
using Families = std::unordered_map<const Buffer*, std::shared_ptr<Family>>;

/// The steps around the peak during which a temporary lies idle.
struct Gap {
  const Timeline::Life* life;
  /// It is freed after `previous`, and made again just before `next`.
  std::size_t previous;
  std::size_t next;
  /// If it is made a slice at a time, the loop around `next`.
  const Loop* loop = nullptr;
  /// What it is worth to drop it.
  double gain = 0;
};

/// The launches that make one temporary again, at the end of its gap.
class Remake {
 public:
  using Life = Timeline::Life;

  /// Gives up once it is sure to fall short of `least_merit`.
  Remake(const Program& program, const Timeline& timeline, const Families& families,
         const Gap& filled, double least_merit);

  [[nodiscard]] bool is_possible() const { return !changes_.empty(); }
  /// 0 if the remake is impossible, or does not lower the peak.
  [[nodiscard]] double merit() const { return merit_; }
  [[nodiscard]] double cost() const { return cost_; }
  /// The same as a loop of its own, so that what it makes on the way is never whole. Nothing if it
  /// is in a loop already, or makes nothing else.
  [[nodiscard]] std::optional<Remake> in_slices(int64_t slices) const;
  [[nodiscard]] bool has_own_loop() const { return own_slices_ > 1; }
  /// The temporaries that it reads where they are, which may lengthen their lives.
  [[nodiscard]] std::vector<const Life*> kept() const;

  /// `levels` are the live bytes at each step. With `may_move_peak`, its own launches may need any
  /// amount.
  [[nodiscard]] bool stays_below_peak(const Levels& levels, bool may_move_peak) const;
  /// Whether its launches can be cut as the loop that they would join or form is.
  [[nodiscard]] bool suits_its_loop() const;
  void change_levels(Levels& levels) const;

  struct Built {
    std::vector<Launch> launches;
    /// By the temporary whose values it gets, each new buffer.
    std::unordered_map<const Life*, std::shared_ptr<Buffer>> copies;
  };
  [[nodiscard]] Built build() const;

  Gap gap;

 private:
  struct Repeat {
    std::size_t step;
    /// Whether it reads the statistics that it once wrote.
    bool reuses_statistics;
  };
  struct Source {
    const Life* wanted;
    const Life* kept;
  };
  /// From a step on, until the remake has run.
  struct Change {
    std::size_t from;
    int64_t bytes;
  };

  [[nodiscard]] bool can_repeat(const Life& life) const;
  void repeat(const Life& life);
  void find_source(const Life& life, bool may_repeat);
  [[nodiscard]] const Life* live_copy(const Life& life) const;
  [[nodiscard]] const Life* kept_for(const Life& life) const;
  void list_changes();
  [[nodiscard]] std::vector<Launch> body_of_loop(const Built& built) const;
  [[nodiscard]] int64_t change_at(std::size_t step) const;
  [[nodiscard]] int64_t most_while_running() const;
  /// Past the last step at which what it reads must be live.
  [[nodiscard]] std::size_t end() const { return gap.loop == nullptr ? gap.next : gap.loop->end; }

  const Program* program_;
  const Timeline* timeline_;
  const Families* families_;
  double most_cost_;
  double cost_ = 0;
  double merit_ = 0;
  int started_ = 0;
  int64_t own_slices_ = 1;
  std::vector<Repeat> repeats_;
  std::vector<const Life*> made_;
  std::vector<Source> sources_;
  /// In order.
  std::vector<Change> changes_;
};

}  // namespace pyneedle::plan
