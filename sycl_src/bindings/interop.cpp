#include <nanobind/stl/shared_ptr.h>

#include "bindings/dlpack.hpp"
#include "bindings/gil.hpp"
#include "interop/openmp.hpp"

namespace pyneedle::bindings {
namespace {

using interop::Loan;

struct Interop {};

struct QueueHandle {
  interop::ForeignQueue queue;
};

/// A share in an exported or imported array.
struct Hold {
  std::shared_ptr<void> held;
};

/// Sees whether a Hold's object is still in use, and does not keep it.
struct Watch {
  std::weak_ptr<void> held;
};

std::byte* pointer_at(std::uintptr_t address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

Dims dims_of(const int64_t* values, int count) {
  if (count < 0 || count > kMaxRank || (count > 0 && values == nullptr)) {
    throw nb::buffer_error(
        concat("the capsule's shape of ", count, " axes is missing, or has over ", kMaxRank)
            .c_str());
  }
  return Dims::of({values, static_cast<std::size_t>(count)});
}

void bind_queue(nb::class_<Interop>& scope) {
  nb::class_<QueueHandle>(scope, "Queue", "A sycl::queue, ours or another library's.")
      .def_static(
          "of", [](Device& device) { return QueueHandle{interop::queue_of(device)}; }, "device"_a)
      .def_static(
          "from_capsule",
          [](const nb::capsule& capsule) {
            return QueueHandle{interop::copy_queue(capsule.data("SyclQueueRef"))};
          },
          "capsule"_a)
      .def(
          "capsule",
          [](const QueueHandle& self) { return nb::capsule(self.queue.get(), "SyclQueueRef"); },
          "As dpctl takes it. It is valid while this object lives.")
      .def("wait", [](const QueueHandle& self) { interop::wait_for(self.queue); })
      .def(
          "shares_context",
          [](const QueueHandle& self, Device& device) {
            return interop::shares_context(device, self.queue);
          },
          "device"_a);
}

void bind_contents(nb::class_<Interop>& scope) {
  using dlpack::Contents;
  nb::class_<Contents>(scope, "Contents", "What a DLPack capsule held.")
      .def_prop_ro("address",
                   [](const Contents& self) {
                     return reinterpret_cast<std::uintptr_t>(self.tensor.data) +
                            self.tensor.byte_offset;
                   })
      .def_prop_ro("device",
                   [](const Contents& self) {
                     return std::pair(self.tensor.device.device_type, self.tensor.device.device_id);
                   })
      .def_prop_ro("dtype",
                   [](const Contents& self) {
                     const nb::dlpack::dtype dtype = self.tensor.dtype;
                     return std::tuple<int, int, int>(dtype.code, dtype.bits, dtype.lanes);
                   })
      .def_prop_ro(
          "shape",
          [](const Contents& self) { return dims_of(self.tensor.shape, self.tensor.ndim); })
      .def_prop_ro("strides",
                   [](const Contents& self) -> std::optional<Dims> {
                     if (self.tensor.strides == nullptr) return std::nullopt;
                     return dims_of(self.tensor.strides, self.tensor.ndim);
                   })
      .def_ro("read_only", &Contents::read_only)
      .def_prop_ro("owner", [](const Contents& self) { return Hold{self.owner}; });
  scope.def_static("unpack", &dlpack::unpack, "capsule"_a);
}

}  // namespace

void bind_interop(nb::module_& module) {
  nb::class_<Interop> scope(module, "interop", "What pyneedle.interop builds on.");
  nb::class_<Watch>(scope, "Watch").def_prop_ro("is_held", [](const Watch& self) {
    return !self.held.expired();
  });
  nb::class_<Hold>(scope, "Hold")
      .def_static(
          "of", [](nb::handle owner) { return Hold{shared_reference(owner)}; }, "owner"_a)
      .def("watch", [](const Hold& self) { return Watch{self.held}; });
  bind_queue(scope);
  bind_contents(scope);
  scope
      .def_static(
          "lend", [](const Array& array) { return Hold{std::make_shared<Loan>(array)}; }, "array"_a)
      .def_static(
          "pack",
          [](const Array& array, const std::optional<QueueHandle>& consumer, bool versioned,
             bool is_copy) {
            const auto loan = std::make_shared<Loan>(array, consumer ? consumer->queue : nullptr);
            return std::pair(dlpack::pack(loan, versioned, is_copy), Watch{loan});
          },
          "array"_a, "consumer"_a.none(), "versioned"_a, "is_copy"_a)
      .def_static(
          "pack_as_host_memory",
          [](const Array& array) {
            const auto loan = std::make_shared<Loan>(array);
            return std::pair(dlpack::pack_as_host_memory(loan), Watch{loan});
          },
          "array"_a)
      .def_static(
          "on_host_memory",
          [](const Array& layout, std::uintptr_t address) {
            return interop::on_host_memory(layout, pointer_at(address));
          },
          "layout"_a, "address"_a)
      .def_static(
          "with_openmp_asleep",
          [](int threads, const Callback& work) {
            interop::with_openmp_asleep(threads, [&] { call(work); });
          },
          "threads"_a, "work"_a)
      .def_static("shares_host_memory", &interop::shares_host_memory, "device"_a)
      .def_static("pack_host_copy", &dlpack::pack_host_copy, "array"_a, "versioned"_a)
      .def_static(
          "is_shared", [](const Array& array) { return array.buffer()->is_shared(); }, "array"_a,
          "Whether another library has ever been able to reach its memory.")
      .def_static(
          "is_usm_of",
          [](Device& device, std::uintptr_t address) {
            return interop::usm_kind(device, pointer_at(address)).has_value();
          },
          "device"_a, "address"_a)
      .def_static(
          "borrow",
          [](Device& device, std::uintptr_t address, int64_t item_bytes, const Dims& shape,
             const Dims& strides, bool read_only, DType dtype, const Hold& owner) {
            return interop::borrow(device,
                                   {pointer_at(address), item_bytes, shape, strides, read_only},
                                   dtype, owner.held);
          },
          "device"_a, "address"_a, "item_bytes"_a, "shape"_a, "strides"_a, "read_only"_a, "dtype"_a,
          "owner"_a);
}

}  // namespace pyneedle::bindings
