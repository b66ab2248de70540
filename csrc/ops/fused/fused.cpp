#include "ops/fused/fused.h"

#include <unordered_map>

#include "binding/launch.h"
#include "fusion/text.h"
#include "ops/fused/compiled.h"

namespace glass::binding {

Fused::Fused(std::string_view stored) : text(stored), program(fusion::parse(stored)) {}

const Fused& Fused::of(std::string_view text) {
  static std::mutex mutex;
  static auto& by_text = *new std::unordered_map<std::string_view, std::unique_ptr<Fused>>;
  const std::lock_guard<std::mutex> lock(mutex);
  if (const auto found = by_text.find(text); found != by_text.end()) return *found->second;
  std::unique_ptr<Fused> fused(new Fused(text));
  const std::string_view key = fused->text;
  return *by_text.emplace(key, std::move(fused)).first->second;
}

const Fused& Fused::of(const fusion::Program& program) { return of(fusion::print(program)); }

const Fused::Derivative& Fused::forward_mode(const Mask& has_tangent) const {
  return forward_modes_.get(has_tangent, [&] {
    const fusion::Derivative derivative = fusion::forward_mode(program, has_tangent);
    return Derivative{of(derivative.program), derivative.of};
  });
}

const Fused::Reverse& Fused::reverse_mode(const Mask& wanted) const {
  return reverse_modes_.get(wanted, [&] {
    const fusion::ReverseMode mode(program, wanted);
    const bool saves = mode.forward().outputs.size() > program.outputs.size();
    return Reverse{mode, saves ? of(mode.forward()) : *this,
                   std::make_unique<Memo<std::pair<Mask, Mask>, Derivative>>()};
  });
}

const Fused::Derivative& Fused::Reverse::backward(const Mask& wanted, const Mask& given) const {
  return backwards->get({wanted, given}, [&] {
    const fusion::Derivative derivative = mode.backward(wanted, given);
    return Derivative{of(derivative.program), derivative.of};
  });
}

const std::optional<Fused::Hoisted>& Fused::hoisted() const {
  return hoisted_.get(true, [&]() -> std::optional<Hoisted> {
    const std::optional<fusion::Stages> stages = fusion::hoist_shared_work(program);
    if (!stages || stages->first.inputs.empty()) return {};
    return Hoisted{of(stages->first.program), stages->first.inputs, of(stages->second.program)};
  });
}

const Fused& Fused::for_vmap(const Mask& mapped) const {
  return *mapped_.get(mapped, [&] {
    const auto give_batch = [](fusion::Operand& operand) {
      operand.batch_axis = 0;
      operand.steps_axis += operand.steps_axis >= 0;
    };
    fusion::Program batched = program;
    for (size_t i = 0; i < mapped.size(); ++i) {
      if (mapped[i] && !batched.inputs[i].has_batch()) give_batch(batched.inputs[i]);
    }
    for (fusion::Operand& output : batched.outputs) {
      if (output.has_batch()) continue;
      give_batch(output);
      output.stored = program.computed_in;
    }
    return &of(batched);
  });
}

const Compiled& Fused::compiled(c10::Device device) const {
  const fusion::Target target = target_for(limits_of(device));
  const std::array key{target.device.compute_capability, target.device.shared_bytes_per_block,
                       target.warp_size, target.lanes};
  return *compiled_.get(key, [&] { return std::make_shared<Compiled>(program, target); });
}

}  // namespace glass::binding
