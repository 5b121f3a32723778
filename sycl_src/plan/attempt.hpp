#pragma once

#include "plan/layout.hpp"
#include "plan/savings.hpp"

namespace pyneedle::plan {

/// A program, and the changes that have been made to it.
struct Attempt {
  Program program;
  Saver saver;
};

/// Lowers the cost of an attempt whose peak is at most `most_bytes`, and which `fits`. Both stay
/// so.
///
/// The greedy choices overshoot, and an early one is often needless after the later ones. So this
/// goes on from the `earlier` attempt, if there is one, with no more changes than it needs. Then it
/// takes back one recomputation at a time, lets the saver make up for it, and keeps what is
/// cheaper.
void polish(Attempt& attempt, std::optional<Attempt> earlier, Means means, int64_t most_bytes,
            const std::function<bool(const Attempt&)>& fits);

}  // namespace pyneedle::plan
