#pragma once

#include <mutex>
#include <set>
#include <string>

#include "cuda_adapter/context.hpp"

/// A fatbin or PTX, and once it is built, the module that the driver has made of it.
struct ur_program_handle_t_ : pyneedle::cuda::CountedHandle {
  ur_program_handle_t_(ur_context_handle_t owner, std::string binary,
                       const ur_program_properties_t* properties);

  void build();
  [[nodiscard]] CUmodule module();
  [[nodiscard]] std::string build_log();

  /// Whether the kernel's source gives it an attribute, such as "reqd_work_group_size".
  [[nodiscard]] bool has_attribute(const std::string& kernel, const char* attribute) const;

  pyneedle::cuda::Reference<ur_context_handle_t_> context;
  const std::string image;  ///< a string, since the driver reads PTX up to a null

 private:
  std::set<std::string> attributes_;
  std::mutex building_;
  pyneedle::cuda::Owned<CUmodule> module_;
  std::string log_;
};
