#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace pyneedle::cuda {

/// A kernel's arguments, as they stand until they are set again.
class Arguments {
 public:
  void set_value(std::uint32_t index, const void* value, std::size_t bytes);
  void set_local(std::uint32_t index, std::size_t bytes);

  struct Packed {
    void** values;  ///< as `cuLaunchKernel` takes them; valid until the next change
    std::size_t shared_bytes;
  };

  /// Lays the local arguments end to end in the block's dynamic shared memory. DPC++'s NVIDIA code
  /// takes each one as a 32-bit offset into that memory.
  Packed pack();

  /// Empty if the arguments have these sizes, and else both lists. The driver cannot tell: it reads
  /// as many bytes from as many pointers as the kernel has parameters.
  [[nodiscard]] std::string mismatch(std::span<const std::size_t> parameter_bytes) const;

 private:
  struct Argument {
    std::vector<std::byte> value;  ///< empty until it is set
    std::size_t local_bytes = 0;
  };

  std::vector<Argument> arguments_;
  std::vector<void*> pointers_;
};

}  // namespace pyneedle::cuda
