#pragma once

// DLPack's capsules, in both of their forms. nanobind's own support cannot keep a SYCL device's
// memory opaque, and does not hand over the read-only flag of an import.

#include <nanobind/ndarray.h>

#include "bindings/bindings.hpp"
#include "interop/lending.hpp"

namespace pyneedle::bindings::dlpack {

/// A capsule whose consumer holds `loan` until it calls the deleter.
nb::object pack(const std::shared_ptr<interop::Loan>& loan, bool versioned, bool is_copy);

/// The same, which shows the memory of a CPU device as the host's.
nb::object pack_as_host_memory(const std::shared_ptr<interop::Loan>& loan);

/// A capsule that owns a row-major copy in host memory.
nb::object pack_host_copy(const Array& array, bool versioned);

/// What a capsule held. The producer's deleter runs when the last copy of `owner` goes.
struct Contents {
  nb::dlpack::dltensor tensor;
  bool read_only = false;
  std::shared_ptr<void> owner;
};

/// Marks the capsule as used.
Contents unpack(const nb::capsule& capsule);

}  // namespace pyneedle::bindings::dlpack
