// What passes between the two halves of the decoder: one knows names, and the other opcodes.
#pragma once

#include <map>

#include "ptx_program.hpp"

namespace mock_cuda::ptx {

// What a name or a number stands for: a row of values, or of a variable's address.
struct Symbol {
  RowIndex row;
  Space space = Space::generic;  // A variable's.
};

struct Operand {
  std::vector<Symbol> symbols;  // Several for a vector.
  int64_t offset = 0;           // An address's.
};

struct Instruction {
  std::string_view opcode;
  std::vector<Operand> operands;
};

// Appends steps to a program.
class Builder {
 public:
  RowIndex new_row() { return program.row_count++; }

  RowIndex constant(uint64_t bits) {
    const auto [place, added] = constants_.try_emplace(bits, program.row_count);
    if (added) program.constants.push_back({new_row(), bits});
    return place->second;
  }

  void emit(Step step) {
    step.guard = guard;
    step.guard_negated = guard_negated;
    program.steps.push_back(step);
  }

  Program program;
  RowIndex guard = kNoRow;
  bool guard_negated = false;

 private:
  std::map<uint64_t, RowIndex> constants_;
};

// Emits the steps of any instruction that names no label or function.
void lower(const Instruction& instruction, Builder& builder);

}  // namespace mock_cuda::ptx
