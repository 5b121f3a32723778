#pragma once

#include <array>
#include <string_view>

#include "capture/program.hpp"

namespace pyneedle::capture {

// Each rewrite returns the number of changes that it made.

/// Drops the launches that write only temporaries which nothing reads.
int64_t drop_dead_work(Program& program);

/// Moves a bias, a residual add or a ReLU into the product or the batch norm before it.
int64_t fold_epilogues(Program& program);

/// Joins an elementwise program to the only one that reads its result.
int64_t merge_elementwise(Program& program);

/// Lets an elementwise program write over an input that nothing reads later.
int64_t reuse_inputs(Program& program);

struct Rewrite {
  std::string_view name;
  int64_t (*apply)(Program&);
};

/// In the order in which they run. Those before the last rely on a temporary having one writer.
inline constexpr std::array kRewrites{
    Rewrite{"dead_work", drop_dead_work},
    Rewrite{"epilogues", fold_epilogues},
    Rewrite{"elementwise", merge_elementwise},
    Rewrite{"in_place", reuse_inputs},
};

}  // namespace pyneedle::capture
