#pragma once

// Device work that only tests queue.

#include <string>
#include <vector>

#include "array/array.hpp"

namespace pyneedle::testing {

/// Holds up the device's queue until `open_gate` is called, or `seconds` have passed.
void close_gate(Device& device, double seconds);
void open_gate();

/// Whether the last gate still holds the queue.
bool gate_is_closed();

/// Queues work that fails asynchronously with `message`.
void fail_later(Device& device, const std::string& message);

/// A kernel with a bug: it sets the byte at `offset` from the array's start, inside it or not.
void write_byte(const Array& array, int64_t offset);

/// A copy of a contiguous array, by a kernel that the planner has never heard of. Its name is one
/// of "new_copy", "new_product", "new_check" and "undeclared_check", and says how it describes
/// itself.
Array copy_by(const std::string& kernel, const Array& array);

/// Has the driver compile the kernels whose symbols match `pattern`, and launches none, so that
/// its code for another CPU can be read. Returns those symbols.
std::vector<std::string> compile_kernels(Device& device, const std::string& pattern);

/// What lies at an address of the pool, whoever owns it.
std::vector<std::uint8_t> read_bytes(Device& device, std::uintptr_t address, std::size_t count);

/// Does `x = x * factor + 1` to each value `rounds` times, in registers, to find a device's peak.
/// `values` is contiguous float32, and its size a multiple of 192.
void multiply_add(const Array& values, float factor, int rounds);

}  // namespace pyneedle::testing
