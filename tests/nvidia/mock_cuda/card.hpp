// What a card says of itself: an H100 SXM, but for what follows from its compute capability.
#pragma once

#include "settings.hpp"

namespace mock_cuda {

inline constexpr int kMaxThreadsPerBlock = 1024;
inline constexpr int kMaxBlock[3] = {1024, 1024, 64};
inline constexpr int kMaxGrid[3] = {2147483647, 65535, 65535};
inline constexpr int kDefaultSharedBytes = 48 * 1024;
inline constexpr int kMaxParameterBytes = 4096;

// Zero for a feature that the mock lacks.
int attribute_of(const Card& card, CUdevice_attribute attribute);

}  // namespace mock_cuda
