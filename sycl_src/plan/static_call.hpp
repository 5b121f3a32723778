#pragma once

#include "plan/planner.hpp"

namespace pyneedle::plan {

/// An array of the same layout on a buffer of its own. Recorded in place of an argument, it tells
/// the argument's uses from those of the same memory reached in another way.
Array stand_in_for(const Array& array);

/// A call that can be replayed again and again, on other arguments and into new results.
class StaticCall {
 public:
  /// `outputs` lie on buffers of the recording. This keeps none of those buffers.
  StaticCall(Recording& recording, std::span<const Array> stand_ins,
             std::span<const Array> outputs);

  [[nodiscard]] const Call& call() const { return call_; }

  /// Whether the arguments have the recorded layouts.
  [[nodiscard]] bool fits(std::span<const Array> arguments) const;

  /// Returns the outputs. If a write to one input could reach another, it does nothing and returns
  /// nothing.
  std::optional<std::vector<Array>> replay(std::span<const Array> arguments,
                                           Planner& planner) const;

  // The steps of a replay.

  /// Bindings with new results, and no arguments yet.
  [[nodiscard]] Bindings unbound() const;
  void bind(Bindings& bindings, std::size_t position, const Array& argument) const;
  /// Those at positions [from, to).
  [[nodiscard]] std::vector<Array> outputs(const Bindings& bindings, std::size_t from,
                                           std::size_t to) const;

  [[nodiscard]] std::size_t argument_count() const { return stand_ins_.size(); }
  [[nodiscard]] std::size_t output_count() const { return outputs_.size(); }
  [[nodiscard]] std::span<const std::size_t> slots_of_argument(std::size_t position) const {
    return filled_[position];
  }
  [[nodiscard]] std::size_t slot_of_output(std::size_t position) const {
    return outputs_[position].slot;
  }
  /// The positions of the arguments that it writes to.
  [[nodiscard]] std::vector<std::size_t> written_arguments() const;

 private:
  [[nodiscard]] bool is_written(std::size_t slot) const;

  /// Past the structure's slots, it has a binding for the whole of each stand-in.
  Call call_;
  std::vector<Array> stand_ins_;
  /// For each argument, the bindings that it fills.
  std::vector<std::vector<std::size_t>> filled_;
  std::vector<Use> outputs_;
};

}  // namespace pyneedle::plan
