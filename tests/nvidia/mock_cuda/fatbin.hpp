// NVIDIA's container of device code.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace mock_cuda {

struct Fatbin {
  std::vector<std::string> ptx;
  std::vector<int> cubin_capabilities;
};

bool is_fatbin(const char* image);

// An image carries its own size, which the driver has to trust.
Fatbin read_fatbin(const char* image);

// The fatbins among the bytes of an object file or a library.
std::vector<Fatbin> find_fatbins(std::string_view file);

}  // namespace mock_cuda
