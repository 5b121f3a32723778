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

 private:
  [[nodiscard]] std::optional<Bindings> bind(std::span<const Array> arguments) const;

  /// Past the structure's slots, it has a binding for the whole of each stand-in.
  Call call_;
  std::vector<Array> stand_ins_;
  /// Bindings, each with the argument that fills it.
  std::vector<std::pair<std::size_t, std::size_t>> filled_;
  std::vector<Use> outputs_;
};

}  // namespace pyneedle::plan
