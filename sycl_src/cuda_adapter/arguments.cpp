#include "cuda_adapter/arguments.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/errors.hpp"
#include "cuda_adapter/errors.hpp"

namespace pyneedle::cuda {
namespace {

/// No kernel has more parameters than its parameters have bytes.
constexpr std::uint32_t kMaxArguments = 4096;

/// An array's size is a multiple of its elements' alignment, and SYCL's widest is a double16's.
std::size_t alignment_for(std::size_t bytes) {
  return std::size_t{1} << std::min(std::countr_zero(bytes), 7);
}

template <typename Sizes>
std::string listed(const Sizes& sizes) {
  std::string text;
  for (const std::size_t size : sizes) text += concat(text.empty() ? "" : ", ", size);
  return "(" + text + ")";
}

}  // namespace

void Arguments::set_value(std::uint32_t index, const void* value, std::size_t bytes) {
  require(index < kMaxArguments, UR_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX);
  require(bytes > 0, UR_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE);
  if (index >= arguments_.size()) arguments_.resize(index + 1);
  const auto* first = static_cast<const std::byte*>(value);
  arguments_[index].value.assign(first, first + bytes);
  arguments_[index].local_bytes = 0;
}

void Arguments::set_local(std::uint32_t index, std::size_t bytes) {
  require(bytes <= UINT32_MAX, UR_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE);
  const std::uint32_t offset = 0;
  set_value(index, &offset, sizeof offset);
  arguments_[index].local_bytes = bytes;
}

Arguments::Packed Arguments::pack() {
  std::size_t end = 0;
  pointers_.clear();
  for (Argument& argument : arguments_) {
    if (argument.value.empty()) fail<Failure>("argument ", pointers_.size(), " was never set");
    if (argument.local_bytes > 0) {
      end = round_up(end, alignment_for(argument.local_bytes));
      const auto offset = static_cast<std::uint32_t>(end);
      std::memcpy(argument.value.data(), &offset, sizeof offset);
      end += argument.local_bytes;
    }
    pointers_.push_back(argument.value.data());
  }
  return {pointers_.data(), end};
}

std::string Arguments::mismatch(std::span<const std::size_t> parameter_bytes) const {
  std::vector<std::size_t> given;
  const auto size_of = [](const Argument& argument) { return argument.value.size(); };
  if (std::ranges::equal(arguments_, parameter_bytes, {}, size_of)) return "";
  std::ranges::transform(arguments_, std::back_inserter(given), size_of);
  return concat("the host passes arguments of ", listed(given), " bytes, but the kernel takes ",
                listed(parameter_bytes));
}

}  // namespace pyneedle::cuda
