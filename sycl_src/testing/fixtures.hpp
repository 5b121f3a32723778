#pragma once

// Device work that only tests queue.

#include "kernels/optim/optim.hpp"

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

/// What lies at an address of the pool, whoever owns it.
std::vector<std::uint8_t> read_bytes(Device& device, std::uintptr_t address, std::size_t count);

/// Adam's own kernel on bfloat16 storage: each float32 of the arrays holds two values.
/// It reaches past 2^31 elements in half the memory.
void adam_step_bfloat16(const OptimizerSlot& slot, const Array& rate, const AdamOptions& options);

}  // namespace pyneedle::testing
