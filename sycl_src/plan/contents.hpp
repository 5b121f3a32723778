#pragma once

// What a plan and a call hold, for summaries, memory traces and errors.

#include "plan/plan.hpp"

namespace pyneedle::plan {

/// All that a budget bounds, through one replay.
struct Course {
  /// Temporaries, scratch and results, as a trace would list them. A block is live from launch
  /// `born` until before launch `died`. Its address is an offset, if it has one.
  std::vector<Lifetime> blocks;

  struct Note {
    /// The same for the blocks that hold one recorded value, or slices of it. -1 for scratch.
    int64_t value;
    /// Of all that value.
    std::size_t whole_bytes;
    bool is_result = false;
    bool is_recomputed = false;
    bool is_slice = false;
    /// If neither, it comes from the pool.
    bool is_in_arena = false;
    bool is_among_results = false;
  };
  /// One for each block.
  std::vector<Note> notes;

  struct Work {
    /// Its estimated time, in no particular unit.
    double cost;
    /// That in the `Origin` of what it writes, or else of what it reads. 0 in the forward pass.
    std::uint32_t role = 0;
    bool is_recomputed = false;
    /// Whether it is an optimiser's kernel.
    bool is_update = false;
  };
  /// One for each launch.
  std::vector<Work> work;
};

Course course_of(const Plan& plan, const Call& call);

/// By a buffer's address as an object, its bytes as the pool counts them.
using BufferBytes = std::unordered_map<std::uintptr_t, std::size_t>;

/// The whole buffers of the slots of one role. A static call's stand-ins are no inputs.
BufferBytes buffers_of(const Call& call, Role role);

/// Of the temporaries that an optimiser's kernel takes as gradients.
std::size_t temporary_gradient_bytes(const Structure& structure);

}  // namespace pyneedle::plan
