#include "daemon/gpu/card.hpp"

#include <algorithm>

#include "support/text.hpp"

namespace gpu_runner::health {

std::string card_id(const Gpu& gpu) {
  if (gpu.partition < 0) return gpu.id;
  if (!gpu.parent_uuid.empty() && !contains(gpu.parent_uuid, "/")) return gpu.parent_uuid;
  const std::string suffix = "-p" + std::to_string(gpu.partition);
  if (!gpu.id.ends_with(suffix)) return "pci-" + gpu.pci;
  return gpu.id.substr(0, gpu.id.size() - suffix.size());
}

std::vector<Card> cards_of(const std::vector<Gpu>& gpus) {
  std::vector<Card> cards;
  for (const Gpu& gpu : gpus) {
    const auto card = std::ranges::find(cards, gpu.pci, &Card::pci);
    if (card == cards.end()) {
      cards.push_back({card_id(gpu), {gpu}});
    } else {
      card->gpus.push_back(gpu);
    }
  }
  return cards;
}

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
