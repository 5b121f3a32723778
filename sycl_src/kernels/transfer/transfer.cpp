#include "kernels/transfer/transfer.hpp"

#include "base/host_hooks.hpp"
#include "kernels/common/simd.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "launch/recording.hpp"
#include "launch/submission.hpp"

namespace pyneedle {
namespace {

// The host's memory is valid for this call only, so a recorded upload points into a copy.
struct HostCopy {
  const std::byte* source;  // null for a download
  std::byte* target;        // null for an upload
  std::size_t bytes;
};

// Intel's CPU driver keeps about 100 bytes, for good, for each address that its memcpy is given.
void copy_by_kernel(const Submission& submission, std::byte* to, const std::byte* from,
                    int64_t bytes) {
  static constexpr int64_t kTaskBytes = int64_t{64} << 10;
  static constexpr int kLine = simd::kLanes<std::uint8_t>;
  auto* target = reinterpret_cast<std::uint8_t*>(to);
  const auto* source = reinterpret_cast<const std::uint8_t*>(from);
  submission.for_each_task(ceil_div(bytes, kTaskBytes), [=](int64_t task) {
    int64_t i = task * kTaskBytes;
    const int64_t end = smaller(i + kTaskBytes, bytes);
    for (; i + kLine <= end; i += kLine) simd::store(target + i, simd::load(source + i));
    for (; i < end; ++i) target[i] = source[i];
  });
}

void submit_copy(const Submission& submission) {
  const auto& copy = submission.params<HostCopy>();
  if (copy.bytes == 0) return;
  auto* device_memory = submission.data<std::byte>(0);
  std::byte* to = copy.target != nullptr ? copy.target : device_memory;
  const std::byte* from = copy.source != nullptr ? copy.source : device_memory;
  // Submitting is a wait too: a driver may copy pageable memory before it returns.
  blocking([&] {
    if (submission.info().reaches_host_memory && !submission.on_gpu_schedule()) {
      copy_by_kernel(submission, to, from, static_cast<int64_t>(copy.bytes));
    } else {
      // Not in a command group, where SYCL would drop the text of the driver's error.
      submission.queue().native().memcpy(to, from, copy.bytes);
    }
    submission.queue().wait();
  });
}

const Kernel kUpload{
    .name = "upload", .submit = submit_copy, .effects = {.copies_with_host = true}};
const Kernel kDownload{
    .name = "download", .submit = submit_copy, .effects = {.copies_with_host = true}};

std::size_t bytes_of(const Array& array) { return array.size() * item_size(array.dtype()); }

void launch_copy(const Kernel& kernel, Operand operand, const HostCopy& copy,
                 std::shared_ptr<const void> host_memory = nullptr) {
  if (!operand.array.is_contiguous() || bytes_of(operand.array) != copy.bytes) {
    fail(kernel.name, " of ", copy.bytes, " bytes needs a contiguous array of that size");
  }
  launch({.kernel = &kernel,
          .params = Params(copy),
          .operands = {std::move(operand)},
          .repeatable = false,
          .host_memory = std::move(host_memory)});
}

}  // namespace

void upload(const Array& to, std::span<const std::byte> from) {
  std::shared_ptr<const std::vector<std::byte>> kept;
  if (Recording::current() != nullptr) {
    kept = std::make_shared<const std::vector<std::byte>>(from.begin(), from.end());
    from = *kept;
  }
  launch_copy(kUpload, writes(to), {from.data(), nullptr, from.size()}, kept);
}

void download(const Array& from, std::span<std::byte> to) {
  if (Recording::current() != nullptr) {
    fail<RecordingError>(
        "a captured step cannot read a tensor on the host: return it, and read it after the step");
  }
  launch_copy(kDownload, reads(contiguous(from, from.dtype())), {nullptr, to.data(), to.size()});
  from.device().synchronize();
}

Array transfer(const Array& array, Device& device, UsmKind kind) {
  Array result = Array::empty(device, array.shape(), array.dtype(), kind);
  if (&device == &array.device()) {
    assign(result, array);
  } else {
    // Two devices share no context, so the bytes go through the host.
    std::vector<std::byte> staging(bytes_of(array));
    download(array, staging);
    upload(result, staging);
  }
  return result;
}

}  // namespace pyneedle
