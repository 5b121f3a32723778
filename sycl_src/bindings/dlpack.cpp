#include "bindings/dlpack.hpp"

#include "bindings/gil.hpp"
#include "kernels/transfer/transfer.hpp"

namespace pyneedle::bindings::dlpack {
namespace {

constexpr std::uint64_t kReadOnly = 1;
constexpr std::uint64_t kIsCopy = 2;

struct Plain {
  static constexpr const char* kName = "dltensor";
  static constexpr const char* kUsedName = "used_dltensor";

  nb::dlpack::dltensor tensor;
  void* context = nullptr;
  void (*deleter)(Plain*) = nullptr;
};

struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr const char* kUsedName = "used_dltensor_versioned";

  std::uint32_t major = 1;
  std::uint32_t minor = 0;
  void* context = nullptr;
  void (*deleter)(Versioned*) = nullptr;
  std::uint64_t flags = 0;
  nb::dlpack::dltensor tensor;
};

nb::dlpack::dtype describe(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  Code code = kDTypeInfo[dtype].is_signed ? Code::Int : Code::UInt;
  if (is_floating(dtype)) code = dtype == DType::bfloat16 ? Code::Bfloat : Code::Float;
  if (kind_of(dtype) == DTypeKind::boolean) code = Code::Bool;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(item_size(dtype) * 8), 1};
}

/// Where the elements of an exported array lie, and what keeps them there.
struct Memory {
  std::shared_ptr<void> owner;
  void* base = nullptr;
  nb::dlpack::device device;
  Dims strides;
  int64_t offset = 0;
};

/// It touches no Python object, so any thread may delete it, with or without the GIL.
template <typename Managed>
struct Export {
  Managed managed;
  Dims shape;
  Memory memory;
};

template <typename Managed>
void delete_if_unused(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Managed::kName) == 0) return;
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
  managed->deleter(managed);
}

template <typename Managed>
nb::object pack_as(Managed managed, const Array& array, const Memory& memory) {
  auto parcel = std::make_unique<Export<Managed>>(Export<Managed>{managed, array.shape(), memory});
  parcel->managed.tensor = {
      .data = memory.base,
      .device = memory.device,
      .ndim = array.rank(),
      .dtype = describe(array.dtype()),
      .shape = parcel->shape.begin(),
      .strides = parcel->memory.strides.begin(),
      .byte_offset = static_cast<std::uint64_t>(memory.offset * item_size(array.dtype()))};
  parcel->managed.deleter = [](Managed* self) {
    const std::unique_ptr<Export<Managed>> owned(static_cast<Export<Managed>*>(self->context));
  };
  PyObject* capsule = PyCapsule_New(&parcel->managed, Managed::kName, delete_if_unused<Managed>);
  if (capsule == nullptr) throw nb::python_error();
  Managed& handed_over = parcel->managed;
  handed_over.context = parcel.release();
  return nb::steal(capsule);
}

template <typename Managed>
Contents take(const nb::capsule& capsule, Managed* managed, bool read_only) {
  PyCapsule_SetName(capsule.ptr(), Managed::kUsedName);
  // Some deleters touch Python objects and do not take the GIL.
  return {managed->tensor, read_only, std::shared_ptr<Managed>(managed, [](Managed* self) {
            if (self->deleter == nullptr || !nb::is_alive()) return;
            const WithGil gil;
            const nb::error_scope keep_pending_error;
            or_sleep_at_exit([&] { self->deleter(self); });
          })};
}

}  // namespace

nb::object pack(const std::shared_ptr<interop::Loan>& loan, bool versioned, bool is_copy) {
  const Array& array = loan->array();
  const Memory memory{.owner = loan,
                      .base = array.buffer()->data(),
                      .device = {nb::device::oneapi::value, array.device().info().ordinal},
                      .strides = array.strides(),
                      .offset = array.offset()};
  if (!versioned) return pack_as(Plain(), array, memory);
  const bool read_only = array.buffer()->is_read_only();
  return pack_as(Versioned{.flags = (read_only ? kReadOnly : 0) | (is_copy ? kIsCopy : 0)}, array,
                 memory);
}

nb::object pack_as_host_memory(const std::shared_ptr<interop::Loan>& loan) {
  const Array& array = loan->array();
  if (!interop::shares_host_memory(array.device())) {
    fail("the host cannot use the memory of ", array.device().info().id());
  }
  return pack_as(Plain(), array,
                 {.owner = loan,
                  .base = array.data(),
                  .device = {nb::device::cpu::value, 0},
                  .strides = array.strides()});
}

nb::object pack_host_copy(const Array& array, bool versioned) {
  const std::size_t bytes = array.size() * item_size(array.dtype());
  // Consumers insist on an address, even for no elements.
  const auto copy = std::make_shared<std::vector<std::byte>>(std::max<std::size_t>(bytes, 1));
  download(array, std::span(*copy).first(bytes));
  const Memory memory{.owner = copy,
                      .base = copy->data(),
                      .device = {nb::device::cpu::value, 0},
                      .strides = dense_strides(array.shape())};
  return versioned ? pack_as(Versioned{.flags = kIsCopy}, array, memory)
                   : pack_as(Plain(), array, memory);
}

Contents unpack(const nb::capsule& capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), Plain::kName) != 0) {
    return take(capsule, static_cast<Plain*>(capsule.data()), false);
  }
  if (PyCapsule_IsValid(capsule.ptr(), Versioned::kName) == 0) {
    throw nb::buffer_error("this is no DLPack capsule, or it has been used: each serves once");
  }
  auto* managed = static_cast<Versioned*>(capsule.data());
  if (managed->major != 1) {
    throw nb::buffer_error(concat("DLPack ", managed->major, " is not supported; 1 is").c_str());
  }
  return take(capsule, managed, (managed->flags & kReadOnly) != 0);
}

}  // namespace pyneedle::bindings::dlpack
