#include "launch/opcodes.hpp"
#include "plan/pairs.hpp"
#include "plan/rewrites.hpp"

namespace pyneedle::plan {
namespace {

/// The input of `record`, if all that it does is to cast that between float32 and a 16-bit float,
/// into a buffer that it fills in the same order.
const Array* cast_source(const Launch& record) {
  const ElementwiseParams* params = elementwise_of(record);
  if (params == nullptr || params->compute != DType::float32) return nullptr;
  const Expression& expression = params->expression;
  if (expression.inputs != 1 || expression.constant_count != 0 || expression.step_count != 1 ||
      expression.steps[0].op != Opcode::copy) {
    return nullptr;
  }
  const Array& out = record.array(0);
  const Array& source = record.array(1);
  const bool is_cast = is_floating(out.dtype()) && is_floating(source.dtype()) &&
                       is_narrow(out.dtype()) != is_narrow(source.dtype());
  return is_cast && fills_buffer(out) && same_strides(out, source) ? &source : nullptr;
}

bool writes_to(const Launch& record, const Array& array) {
  return std::ranges::any_of(record.operands, [&](const Operand& operand) {
    return is_written(operand) && operand.array.buffer() == array.buffer();
  });
}

/// Whether no launch in [from, to) could change `array`.
bool is_unchanged(const Program& program, const Array& array, std::size_t from, std::size_t to) {
  return std::ranges::none_of(
      std::span(program.launches).subspan(from, to - from), [&](const Launch& record) {
        return program.has_hidden_effects(record) || writes_to(record, array);
      });
}

/// Whether the launch can read 16-bit floats wherever it reads the float32 `array`.
bool can_widen(const Launch& reader, const Array& array) {
  if (elementwise_of(reader) != nullptr) return true;
  std::uint32_t widened = fusion_of(reader).widens_operands;
  for (const Operand& operand : reader.operands) {
    if (operand.array.buffer() == array.buffer() &&
        ((widened & 1U) == 0 || !fills_buffer(operand.array))) {
      return false;
    }
    widened >>= 1U;
  }
  return true;
}

/// Drops casts whose readers can read another array with the same values.
class CastRemover {
 public:
  explicit CastRemover(Program& program)
      : program_(program), launches_(program.launches), users_(users_of_temporaries(program)) {}

  void visit(std::size_t step) {
    const Array* source = cast_source(launches_[step]);
    if (source == nullptr) return;
    const Array out = launches_[step].array(0);
    const auto found = users_.find(out.buffer().get());
    if (found == users_.end() || found->second.front() != step) return;
    const std::vector readers(found->second.begin() + 1, found->second.end());
    const auto writes_out = [&](std::size_t at) { return writes_to(launches_[at], out); };
    if (readers.empty() || std::ranges::any_of(readers, writes_out)) return;

    const auto widens = [&](std::size_t at) { return can_widen(launches_[at], out); };
    const std::size_t end = readers.back() + 1;
    if (is_narrow(source->dtype()) && std::ranges::all_of(readers, widens) &&
        is_unchanged(program_, *source, step, end)) {
      replace(step, readers, *source);
    } else if (const Array* twin = earlier_twin(step, end)) {
      replace(step, readers, *twin);
    }
  }

 private:
  /// The result of a recent cast like that at `step`, if it keeps its values until `end`.
  [[nodiscard]] const Array* earlier_twin(std::size_t step, std::size_t end) const {
    const Launch& cast = launches_[step];
    for (std::size_t at = step - std::min(step, kMaxWait); at < step; ++at) {
      const Array* source = cast_source(launches_[at]);
      if (source == nullptr || !same_view(*source, cast.array(1))) continue;
      const Array& twin = launches_[at].array(0);
      if (same_layout(twin, cast.array(0)) && program_.is_temporary(twin.buffer().get()) &&
          is_unchanged(program_, *source, at, step) && is_unchanged(program_, twin, at + 1, end)) {
        return &twin;
      }
    }
    return nullptr;
  }

  /// `stand_in` is dense, with the strides of the cast's result.
  void replace(std::size_t cast, const std::vector<std::size_t>& readers, const Array& stand_in) {
    const Buffer* removed = buffer_of(launches_[cast].operands.front());
    for (const std::size_t at : readers) {
      for (Operand& operand : launches_[at].operands) {
        if (buffer_of(operand) != removed) continue;
        const Array& view = operand.array;
        operand.array =
            stand_in.as_strided(view.shape(), view.strides(), stand_in.offset() + view.offset());
      }
    }
    launches_[cast] = {};
  }

  const Program& program_;
  std::vector<Launch>& launches_;
  /// It goes stale only for the stand-ins, whose own casts have been visited.
  Users users_;
};

std::optional<Launch> narrow_result(const Launch& writer, const Launch& reader, const Array& link) {
  const Array* source = cast_source(reader);
  const int result = writer.kernel->roles.result;
  const Array& out = reader.array(0);
  if (source == nullptr || link.dtype() != DType::float32 || !fills_buffer(*source) ||
      !fusion_of(writer).narrows_result || writer.array(result).buffer() != link.buffer() ||
      std::ranges::count(writer.operands, out.buffer().get(), buffer_of) > 0) {
    return std::nullopt;
  }
  Launch folded = writer;
  folded.operands[result].array = laid_out_as(link, out);
  return folded;
}

}  // namespace

int64_t fold_casts(Program& program) {
  CastRemover remover(program);
  for (std::size_t step = 0; step < program.launches.size(); ++step) remover.visit(step);
  const int64_t removed = program.drop_cleared();
  return removed + join_pairs(program, narrow_result);
}

}  // namespace pyneedle::plan
