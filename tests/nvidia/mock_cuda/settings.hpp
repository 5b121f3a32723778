// What the tests choose through the environment.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "errors.hpp"

namespace mock_cuda {

struct Card {
  int index;       // In MOCK_CUDA_DEVICES, so its identity outlasts CUDA_VISIBLE_DEVICES.
  int capability;  // 90 for 9.0.
  size_t memory;   // MOCK_CUDA_MEMORY.
};

struct Settings {
  std::vector<Card> cards;       // The visible ones.
  bool execute = true;           // MOCK_CUDA_EXECUTE=0 checks and logs launches, and runs none.
  std::string log_path;          // MOCK_CUDA_LOG gets one line of JSON for each launch.
  bool miscomputes_mma = false;  // MOCK_CUDA_WRONG_MMA=1 gives lanes their neighbours' sums.
};

Settings read_settings();

// MOCK_CUDA_VERSION.
int driver_version();

// One item of MOCK_CUDA_FAIL, which is a comma list of function:code[:successes].
struct InjectedFailure {
  std::string function;
  CUresult code;
  size_t successes_left;
};

std::vector<InjectedFailure> parse_failures(std::string_view spec);

}  // namespace mock_cuda
