#include "testing/fixtures.hpp"

#include <chrono>
#include <regex>
#include <thread>

#include "launch/cost.hpp"
#include "launch/submission.hpp"

namespace pyneedle::testing {
namespace {

std::atomic<bool> gate_closed = false;

const Kernel kWriteByte{"write_byte", [](const Submission& submission) {
                          auto* byte =
                              submission.data<std::uint8_t>(0) + submission.params<int64_t>();
                          submission.once([=] { *byte = 1; });
                        }};

template <bool Checks>
void submit_copy(const Submission& submission) {
  if (Checks && submission.fault() == nullptr) fail("the queue has nowhere to report a bad index");
  const Array& from = submission.array(1);
  submission.queue().submit([&](sycl::handler& handler) {
    handler.memcpy(submission.array(0).data(), from.data(), from.size() * item_size(from.dtype()));
  });
}

const Kernel kCopies[] = {
    {"new_copy", submit_copy<false>},
    {"new_product", submit_copy<false>,
     [](const Launch& record) { return for_each_element(record, 0, 100'000); }},
    {.name = "new_check", .submit = submit_copy<true>, .effects = {.checks_indices = true}},
    {"undeclared_check", submit_copy<true>}};

template <typename Task>
void queue_host_task([[maybe_unused]] Device& device, [[maybe_unused]] const Task& task) {
#ifdef __ADAPTIVECPP__
  fail<DeviceError>("AdaptiveCpp has no host tasks");
#else
  // Not through Queue::submit: DPC++ does not wait for a host task that has no event.
  device.queue().native().submit([&](sycl::handler& handler) { handler.host_task(task); });
#endif
}

}  // namespace

Array copy_by(const std::string& kernel, const Array& array) {
  const Kernel* found = std::ranges::find(kCopies, kernel, &Kernel::name);
  if (found == std::end(kCopies) || !array.is_contiguous()) fail("cannot copy by ", kernel);
  Array result = array.empty_like(array.dtype());
  launch({.kernel = found, .operands = {writes(result), reads(array)}});
  return result;
}

void write_byte(const Array& array, int64_t offset) {
  launch({.kernel = &kWriteByte, .params = Params(offset), .operands = {updates(array)}});
}

std::vector<std::string> compile_kernels(Device& device, const std::string& pattern) {
  std::vector<std::string> symbols;
#ifdef SYCL_IMPLEMENTATION_ONEAPI
  const sycl::queue& queue = device.queue().native();
  const std::regex wanted(pattern);
  for (const sycl::kernel_id& kernel : sycl::get_kernel_ids()) {
    if (!std::regex_search(kernel.get_name(), wanted)) continue;
    sycl::get_kernel_bundle<sycl::bundle_state::executable>(queue.get_context(),
                                                            {queue.get_device()}, {kernel});
    symbols.emplace_back(kernel.get_name());
  }
#endif
  return symbols;
}

std::vector<std::uint8_t> read_bytes(Device& device, std::uintptr_t address, std::size_t count) {
  std::vector<std::uint8_t> bytes(count);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the address comes from Python
  const auto* memory = reinterpret_cast<const std::byte*>(address);
  device.queue().read(memory, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void close_gate(Device& device, double seconds) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
  gate_closed = true;
  queue_host_task(device, [deadline] {
    while (gate_closed && Clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    gate_closed = false;
  });
}

void open_gate() { gate_closed = false; }
bool gate_is_closed() { return gate_closed; }

void fail_later(Device& device, const std::string& message) {
  queue_host_task(device, [message] { throw std::runtime_error(message); });
}

}  // namespace pyneedle::testing
