#include "bindings/dlpack.hpp"

#include "bindings/gil.hpp"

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
  Code code = is_floating(dtype) ? Code::Float : Code::Int;
  if (dtype == DType::uint8) code = Code::UInt;
  if (dtype == DType::boolean) code = Code::Bool;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(item_size(dtype) * 8), 1};
}

/// It touches no Python object, so any thread may delete it, with or without the GIL.
template <typename Managed>
struct Export {
  Managed managed;
  Dims shape;
  Dims strides;
  std::shared_ptr<interop::Loan> loan;
};

template <typename Managed>
void delete_if_unused(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Managed::kName) == 0) return;
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
  managed->deleter(managed);
}

template <typename Managed>
nb::object pack_as(Managed managed, std::shared_ptr<interop::Loan> loan) {
  const Array& array = loan->array();
  auto parcel = std::make_unique<Export<Managed>>(
      Export<Managed>{managed, array.shape(), array.strides(), std::move(loan)});
  parcel->managed.tensor = {
      .data = array.buffer()->data(),
      .device = {nb::device::oneapi::value, array.device().info().ordinal},
      .ndim = array.rank(),
      .dtype = describe(array.dtype()),
      .shape = parcel->shape.begin(),
      .strides = parcel->strides.begin(),
      .byte_offset = static_cast<std::uint64_t>(array.offset() * item_size(array.dtype()))};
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

nb::object pack(std::shared_ptr<interop::Loan> loan, bool versioned, bool is_copy) {
  if (!versioned) return pack_as(Plain(), std::move(loan));
  const bool read_only = loan->array().buffer()->is_read_only();
  return pack_as(Versioned{.flags = (read_only ? kReadOnly : 0) | (is_copy ? kIsCopy : 0)},
                 std::move(loan));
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
