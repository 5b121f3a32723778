#pragma once

#include "plan/layout.hpp"

namespace pyneedle::plan {

/// Python sees OutOfMemoryError.
struct BudgetTooSmall : std::runtime_error {
  BudgetTooSmall(std::size_t budget, std::size_t smallest, Device& device)
      : std::runtime_error(concat("the step does not fit a memory budget of ", format_bytes(budget),
                                  ". The smallest that it can meet is ", format_bytes(smallest),
                                  ": memory_budget=", smallest)),
        budget(budget),
        smallest(smallest),
        device(&device) {}

  std::size_t budget;
  std::size_t smallest;
  Device* device;
};

/// The layout of `recorded`, after the savings that the options call for.
Layout choose_layout(const Program& recorded, const PlanOptions& options);

}  // namespace pyneedle::plan
