#pragma once

#include "bindings/bindings.hpp"

namespace pyneedle::bindings {

/// Lifetimes for Python: the names of the columns, the rows as 64-bit integers, and the labels
/// that the column "label" points to, each a shape, dtype, kernel, scratch flag and USM kind.
using LifetimeTable =
    nb::typed<nb::tuple, std::vector<std::string>, nb::bytes,
              std::vector<std::tuple<Dims, std::string, std::string, bool, UsmKind>>>;

LifetimeTable tabulate(const std::vector<Lifetime>& lifetimes);

/// The host hooks that say where an allocation or a release happens.
Origin locate_allocation();
std::uint32_t locate_release();

}  // namespace pyneedle::bindings
