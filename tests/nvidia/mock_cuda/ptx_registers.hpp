// The registers of a warp.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <memory>
#include <vector>

namespace mock_cuda::ptx {

inline constexpr unsigned kWarpSize = 32;

// One bit for each lane.
using Lanes = uint32_t;
inline constexpr Lanes kAllLanes = ~Lanes{0};

// The lanes of a set, for a range-based loop.
struct EachLane {
  Lanes rest;

  EachLane begin() const { return *this; }
  EachLane end() const { return {0}; }
  bool operator==(const EachLane&) const = default;
  void operator++() { rest &= rest - 1; }
  unsigned operator*() const { return std::countr_zero(rest); }
};

// Faster than EachLane for a whole warp, at the cost of more code.
template <class Visit>
void for_each_lane(Lanes lanes, const Visit& visit) {
  if (lanes == kAllLanes) {
#pragma GCC unroll 8
    for (unsigned lane = 0; lane < kWarpSize; ++lane) visit(lane);
  } else {
    for (const unsigned lane : EachLane{lanes}) visit(lane);
  }
}

// A register in each lane. Bits above the width of its type mean nothing: readers drop them.
using Row = std::array<uint64_t, kWarpSize>;
using RowIndex = uint32_t;

// Most of what a kernel computes is the same in all lanes. Such a value is kept once, and is
// spread over its row only when the row is read.
class Registers {
 public:
  // They start as garbage.
  explicit Registers(RowIndex count)
      : uniforms_(count, {~uint64_t{0}, kAllLanes, kAllLanes}),
        rows_(std::make_unique_for_overwrite<Row[]>(count)) {}

  bool is_uniform(RowIndex index, Lanes lanes) const {
    return (lanes & ~uniforms_[index].lanes) == 0;
  }
  uint64_t uniform(RowIndex index) const { return uniforms_[index].value; }

  const Row& row(RowIndex index) {
    spread(index, kAllLanes);
    return rows_[index];
  }

  void set_uniform(RowIndex index, uint64_t value, Lanes lanes = kAllLanes) {
    spread(index, ~lanes);
    uniforms_[index] = {value, lanes, lanes};
  }

  // The caller writes all of these lanes.
  Row& overwrite(RowIndex index, Lanes lanes) {
    uniforms_[index].lanes &= ~lanes;
    uniforms_[index].unspread &= ~lanes;
    return rows_[index];
  }

 private:
  struct Uniform {
    uint64_t value;
    Lanes lanes;     // Those that hold the value.
    Lanes unspread;  // Those of them whose place in the row is out of date.
  };

  void spread(RowIndex index, Lanes lanes) {
    Uniform& uniform = uniforms_[index];
    if ((uniform.unspread & lanes) == 0) return;
    for_each_lane(uniform.unspread, [&row = rows_[index], value = uniform.value](unsigned lane) {
      row[lane] = value;
    });
    uniform.unspread = 0;
  }

  std::vector<Uniform> uniforms_;
  std::unique_ptr<Row[]> rows_;
};

}  // namespace mock_cuda::ptx
