// The code behind the steps of a program.
#pragma once

#include "ptx_program.hpp"

namespace mock_cuda::ptx {

// The rows are the result and the sources of the step's operation.
void compute(const Step& step, Warp& warp, Lanes lanes);
// Makes the step's immediate, an FE_ constant, the rounding mode of later steps.
void set_rounding(const Step& step, Warp& warp, Lanes lanes);
void trap(const Step& step, Warp& warp, Lanes lanes);

enum class Access { read, write };

// The `size` bytes at each lane's address, which is the step's first row. Faults as a card does.
Places locate(const Step& step, Warp& warp, Lanes lanes, uint64_t size, Access access);

// The rows are the address and the values.
Handler find_load(Type type);
Handler find_store(Type type);
// The rows are the address, the old value, and the other sources of the step's operation.
Handler find_atomic(Type type);

// mma, by its factors' type. The rows are those of D, A, B and C.
Handler find_multiply(std::string_view type);
// The rows are the address, and a register for each matrix.
template <bool transposed>
void load_matrices(const Step& step, Warp& warp, Lanes lanes);
// The rows are the result, the value, and the bits in which the other lane differs.
void shuffle_butterfly(const Step& step, Warp& warp, Lanes lanes);

// A cp.async is two steps. The rows of the first are the target,
// and those of the second the source and how many of its bytes are read.
void locate_copy_targets(const Step& step, Warp& warp, Lanes lanes);
void start_copy(const Step& step, Warp& warp, Lanes lanes);
void commit_copies(const Step& step, Warp& warp, Lanes lanes);
// The row says how many of the latest groups need not have arrived.
void wait_for_copies(const Step& step, Warp& warp, Lanes lanes);

}  // namespace mock_cuda::ptx
