#pragma once

#include <functional>

namespace pyneedle::interop {

/// Runs `work` while the other `threads - 1` of this thread's OpenMP team sleep.
///
/// After a parallel region they would spin for milliseconds, on the cores that a CPU device needs.
/// OpenMP reads its wait policy only as it loads, so they are given a region in which to wait.
/// If the process has no OpenMP runtime, it only runs `work`.
void with_openmp_asleep(int threads, const std::function<void()>& work);

}  // namespace pyneedle::interop
