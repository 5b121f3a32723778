// The instructions in which a warp's lanes work together, with the fragments that PTX's manual
// gives.
#include <cstring>

#include "ptx_formats.hpp"
#include "ptx_handlers.hpp"

namespace mock_cuda::ptx {
namespace {

struct Position {
  unsigned row;
  unsigned column;
};

// Where a lane's element `i` of each matrix lies.
struct Fragments {
  unsigned group;
  unsigned member;

  explicit Fragments(unsigned lane) : group(lane >> 2), member(lane % 4) {}

  Position a_of_16_bits(unsigned i) const {
    return {i < 2 || (i >= 4 && i < 6) ? group : group + 8,
            member * 2 + (i & 1) + (i >= 4 ? 8 : 0)};
  }
  Position b_of_16_bits(unsigned i) const {
    return {member * 2 + (i & 1) + (i >= 2 ? 8 : 0), group};
  }
  Position a_of_tf32(unsigned i) const {
    return {i == 0 || i == 2 ? group : group + 8, i < 2 ? member : member + 4};
  }
  Position b_of_tf32(unsigned i) const { return {i == 0 ? member : member + 4, group}; }
  Position sum(unsigned i) const { return {i < 2 ? group : group + 8, member * 2 + (i & 1)}; }
};

using Matrix = std::array<std::array<float, 16>, 16>;

// The matrix whose elements fill these registers of every lane, from the low bits up.
Matrix gather(Warp& warp, std::span<const RowIndex> registers, const Format& type,
              Position (Fragments::*position)(unsigned) const) {
  const unsigned width = type.width(), each = 32 / width;
  Matrix matrix{};
  for (unsigned i = 0; i < registers.size() * each; ++i) {
    const Row& words = warp.registers.row(registers[i / each]);
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      const auto [row, column] = (Fragments(lane).*position)(i);
      matrix[row][column] = type.decode(static_cast<uint32_t>(words[lane]) >> (i % each * width));
    }
  }
  return matrix;
}

template <const Format& type>
void multiply(const Step& step, Warp& warp, Lanes) {
  const bool is_tf32 = &type == &kTf32;
  const std::span rows(step.rows);
  const Matrix a = gather(warp, rows.subspan(4, 4), type,
                          is_tf32 ? &Fragments::a_of_tf32 : &Fragments::a_of_16_bits);
  const Matrix b = gather(warp, rows.subspan(8, 2), type,
                          is_tf32 ? &Fragments::b_of_tf32 : &Fragments::b_of_16_bits);
  std::array<Row, 4> results;
  for (unsigned i = 0; i < 4; ++i) {
    const Row& addends = warp.registers.row(rows[10 + i]);
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      const auto [row, column] = Fragments(warp.global.miscomputes_mma ? lane ^ 1 : lane).sum(i);
      double sum = std::bit_cast<float>(static_cast<uint32_t>(addends[lane]));
      for (unsigned k = 0; k < (is_tf32 ? 8 : 16); ++k) sum += double{a[row][k]} * b[k][column];
      results[i][lane] = std::bit_cast<uint32_t>(static_cast<float>(sum));
    }
  }
  for (unsigned i = 0; i < 4; ++i) warp.registers.overwrite(rows[i], kAllLanes) = results[i];
}

}  // namespace

Handler find_multiply(std::string_view type) {
  if (type == "bf16") return multiply<kBf16>;
  if (type == "f16") return multiply<kF16>;
  return type == "tf32" ? multiply<kTf32> : nullptr;
}

// Lanes 8m to 8m + 7 name the rows of matrix m, and four neighbouring lanes receive each row.
template <bool transposed>
void load_matrices(const Step& step, Warp& warp, Lanes) {
  const Places rows =
      locate(step, warp, kAllLanes >> (32 - 8 * step.vector_length), 16, Access::read);
  for (unsigned matrix = 0; matrix < step.vector_length; ++matrix) {
    const auto element = [&](unsigned row, unsigned column) {
      if (transposed) std::swap(row, column);
      uint16_t bits;
      std::memcpy(&bits, rows[8 * matrix + row] + 2 * column, sizeof bits);
      return uint64_t{bits};
    };
    Row& words = warp.registers.overwrite(step.rows[1 + matrix], kAllLanes);
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      words[lane] = element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  }
}

template void load_matrices<false>(const Step&, Warp&, Lanes);
template void load_matrices<true>(const Step&, Warp&, Lanes);

void shuffle_butterfly(const Step& step, Warp& warp, Lanes) {
  const Row values = warp.registers.row(step.rows[1]);
  const Row masks = warp.registers.row(step.rows[2]);
  Row& results = warp.registers.overwrite(step.rows[0], kAllLanes);
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    results[lane] = values[(lane ^ masks[lane]) & 31];
}

}  // namespace mock_cuda::ptx
