#include "plan/structure.hpp"

namespace pyneedle::plan {

Match match(const Structure& planned, const Structure& called) {
  Match result = Match::whole;
  const auto same_slot = [](const Slot& a, const Slot& b) {
    return a.role == b.role && a.device == b.device && a.kind == b.kind &&
           (a.role == Role::input || a.bytes == b.bytes);
  };
  const auto same_step = [&](const Step& a, const Step& b) {
    const auto same_use = [&](const Use& x, const Use& y) {
      if (x.offset != y.offset && !x.slides) {
        // The planner may move a group's operands to other positions.
        if (a.kernel->roles.group_size > 0) return false;
        result = Match::but_for_offsets;
      }
      return x.slot == y.slot && x.access == y.access && x.dtype == y.dtype && x.shape == y.shape &&
             x.strides == y.strides;
    };
    return a.kernel == b.kernel && a.epilogue == b.epilogue && a.scratch == b.scratch &&
           a.repeatable == b.repeatable && a.elementwise == b.elementwise &&
           std::ranges::equal(a.uses, b.uses, same_use);
  };
  const bool is_alike = planned.has_aliases == called.has_aliases &&
                        std::ranges::equal(planned.slots, called.slots, same_slot) &&
                        std::ranges::equal(planned.steps, called.steps, same_step);
  return is_alike ? result : Match::none;
}

Structure with_sliding_offsets(const Structure& planned, Structure called) {
  for (Step& step : called.steps) {
    for (std::size_t i = 0; i < step.uses.size(); ++i) {
      const Use& before = planned.steps[step.source].uses[i];
      step.uses[i].slides = before.slides || before.offset != step.uses[i].offset;
    }
  }
  return called;
}

}  // namespace pyneedle::plan
