#include "daemon/gpu/find_card.hpp"

#include "daemon/gpu/card.hpp"
#include "support/text.hpp"

namespace gpu_runner::health {

Result<std::size_t> find_gpu_on_card(const Machine& machine, const std::string& name) {
  for (std::size_t position = 0; position < machine.gpus.size(); ++position) {
    const Gpu& gpu = machine.gpus[position];
    if (name == std::to_string(position) || equals_ignoring_case(name, gpu.id) ||
        equals_ignoring_case(name, gpu.pci) || equals_ignoring_case("0000:" + name, gpu.pci) ||
        equals_ignoring_case(name, card_id(gpu))) {
      return position;
    }
  }
  return bad_input(
      "this node has no GPU '{}'; give a number, PCI address or id that 'gpu-runner gpus' shows",
      name);
}

}  // namespace gpu_runner::health
