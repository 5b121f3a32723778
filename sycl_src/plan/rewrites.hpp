#pragma once

#include <array>
#include <string_view>

#include "plan/facts.hpp"
#include "plan/options.hpp"
#include "plan/program.hpp"

namespace pyneedle::plan {

// Each rewrite returns the number of changes that it made.

/// Drops the launches that write only temporaries which nothing reads.
int64_t drop_dead_work(Program& program);

/// Moves a bias, a residual add or a ReLU into the kernel before it, if that can fuse it.
int64_t fold_epilogues(Program& program);

/// Moves the way back through a ReLU into the backward kernel after it, if that can fuse it.
int64_t fold_relu_gates(Program& program);

/// Removes casts between float32 and the 16-bit floats: those that repeat an earlier one, and those
/// that a kernel can do as it loads or stores.
int64_t fold_casts(Program& program);

/// Joins an elementwise program to the only one that reads its result.
int64_t merge_elementwise(Program& program);

/// Moves an elementwise program into the store of the kernel whose result it reads.
int64_t fold_chains(Program& program);

/// Joins two elementwise programs that share an array into one, which may have two results.
int64_t pair_elementwise(Program& program);

/// Lets a launch write over an input that nothing reads later, if its kernel can.
int64_t reuse_inputs(Program& program);

struct Rewrite {
  std::string_view name;
  int64_t (*apply)(Program&);
  /// Whether it waits until the program fits its budget, since it would hinder recomputation: it
  /// ties cheap work to other work, or gives a temporary a second writer. It never raises the peak.
  bool is_late = false;
};

/// In the order in which they run.
inline constexpr std::array kRewrites{
    Rewrite{"dead_work", drop_dead_work},           Rewrite{"epilogues", fold_epilogues},
    Rewrite{"relu_gates", fold_relu_gates},         Rewrite{"casts", fold_casts},
    Rewrite{"elementwise", merge_elementwise},      Rewrite{"chains", fold_chains, true},
    Rewrite{"two_results", pair_elementwise, true}, Rewrite{"in_place", reuse_inputs, true},
};

/// Those, with kRowsRewrite in its place before the late ones.
std::vector<std::string_view> rewrite_names();

/// Runs the early or the late ones that the options name.
RewriteCounts run_rewrites(Program& program, const PlanOptions& options, bool late);

}  // namespace pyneedle::plan
