#pragma once

// What a kernel says of itself. The planner and the profiler know nothing else of it.

#include <cstdint>
#include <string_view>

namespace pyneedle {

class Submission;
struct Launch;
/// Defined in `launch/slicing.hpp`.
struct Slicing;

inline constexpr int kNoOperand = -1;

/// The parts of an Epilogue that a launch can still take on.
struct Fusion {
  bool addend = false;
  bool bias = false;
  bool relu = false;
  /// For a backward kernel: it can pass its incoming gradient through the ReLU that followed its
  /// forward kernel. The two are paired by their statistics.
  bool relu_gate = false;
  /// It can hand its finished float32 values to a Chain, which stores in its place.
  bool chain = false;
  /// It can round a float32 result to a 16-bit float as it stores it.
  bool narrows_result = false;
  /// A bit for each float32 operand that it could as well read from a 16-bit float.
  std::uint32_t widens_operands = 0;
  /// A bit for each input that the result may be stored over, if the two have one layout.
  std::uint32_t overwrites_operands = 0;
};

/// The positions of the operands that mean something to the planner.
struct Roles {
  int result = 0;
  /// The incoming gradient. If there are groups, that of the first group.
  int gradient = kNoOperand;
  /// What a forward kernel leaves for its backward kernel.
  int statistics = kNoOperand;
  /// If not 0, the operands after the first form independent groups of this size, and the kernel
  /// may be launched on any of them. An optimiser has one for each parameter.
  int group_size = 0;
};

/// What a launch does that its operands do not show. Drawing numbers and changing state do show,
/// as an operand that it updates.
struct Effects {
  /// It reports bad labels or indices, so it runs even if nothing reads its result.
  bool checks_indices = false;
  /// Its results do not depend on the operands that it updates, such as running statistics. So it
  /// can be repeated, with throwaway buffers in their place.
  bool updates_only_statistics = false;
  /// It can also be repeated without those operands, if it is given its earlier statistics to read.
  bool reuses_statistics = false;
  /// It copies from or to the host's memory.
  bool copies_with_host = false;
  /// It runs the user's code, which may see any memory. No work is moved or repeated across it.
  bool runs_on_host = false;
};

/// A kind of launch. Compared by address.
///
/// One plan serves every launch that differs only in its `params`. So the functions here read a
/// record's operands and scratch, and never its `params`.
struct Kernel {
  std::string_view name;
  void (*submit)(const Submission&);
  /// Null for a kernel whose time goes to memory traffic.
  double (*multiply_adds)(const Launch&) = nullptr;
  Fusion (*fuses)(const Launch&) = nullptr;
  Roles roles{};
  Effects effects{};
  /// Its params are an ElementwiseParams, and its operands the result, the inputs, and then any
  /// second result. The planner reads that expression, but not its constants.
  bool is_elementwise = false;
  /// Null unless its rows are independent, and it can be issued on a slice of them.
  const Slicing* slicing = nullptr;
};

}  // namespace pyneedle
