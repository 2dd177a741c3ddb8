#include "daemon/gpu/machine.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <set>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

struct Instinct {
  unsigned device_id;
  std::string_view name;
};

// Virtual functions have ids of their own, under the name of their card.
constexpr auto instincts = std::to_array<Instinct>({
    {0x6860, "MI25"},   {0x66a1, "MI50"},   {0x7388, "MI100"},  {0x738c, "MI100"},
    {0x738e, "MI100"},  {0x7408, "MI250X"}, {0x740c, "MI250"},  {0x740f, "MI210"},
    {0x7410, "MI210"},  {0x74a0, "MI300A"}, {0x74a1, "MI300X"}, {0x74a2, "MI308X"},
    {0x74a5, "MI325X"}, {0x74a8, "MI308X"}, {0x74a9, "MI300X"}, {0x74b5, "MI300X"},
    {0x74b6, "MI308X"}, {0x74b9, "MI325X"}, {0x74bd, "MI300X"}, {0x75a0, "MI350X"},
    {0x75a3, "MI355X"}, {0x75b0, "MI350X"}, {0x75b3, "MI355X"},
});

constexpr std::string_view brands = " amd edition geforce grid nvidia quadro radeon tesla ";
// What follows the number and makes it another chip, not just another size or board.
constexpr std::string_view variants = " ada super ti xt xtx ";
constexpr std::string_view digits = "0123456789";

bool is_one_of(std::string_view words, const std::string& word) {
  return contains(words, " " + word + " ");
}

// PCI databases write "Chip [Product]"; and before "Instinct" there are only brands.
std::string product_part(std::string_view name) {
  std::string text = to_lower(name);
  for (const std::string_view marker : {"[", "instinct"}) {
    const auto at = text.rfind(marker);
    if (at != std::string::npos) text.erase(0, at + marker.size());
  }
  std::ranges::replace_if(text, [](unsigned char c) { return std::isalnum(c) == 0; }, ' ');
  return text;
}

struct LinkedCard {
  Fabric fabric = Fabric::none;
  std::set<std::string> peers;
  // The lowest address in its hive.
  std::string first;
};
using Cards = std::map<std::string, LinkedCard>;

void merge_hives(Cards& cards, const std::string& one, const std::string& other, Fabric fabric) {
  if (one == other || !cards.contains(one) || !cards.contains(other)) return;
  const std::string kept = std::min(cards[one].first, cards[other].first);
  const std::string merged = std::max(cards[one].first, cards[other].first);
  for (auto& [address, card] : cards) {
    if (card.first == merged) card.first = kept;
  }
  cards[one].fabric = fabric;
  cards[other].fabric = fabric;
}

void link(Cards& cards, const std::string& one, const std::string& other, Fabric fabric) {
  if (one == other || !cards.contains(one) || !cards.contains(other)) return;
  cards[other].peers.insert(one);
  if (cards[one].peers.insert(other).second) merge_hives(cards, one, other, fabric);
}

}  // namespace

std::string_view vendor_name(Vendor vendor) {
  return vendor == Vendor::amd ? "amd" : "nvidia";
}

std::string model_of_name(std::string_view name) {
  std::string model;
  for (const auto& word : split(product_part(name), ' ')) {
    if (word.empty() || is_one_of(brands, word)) continue;
    const bool has_number = model.find_first_of(digits) != std::string::npos;
    if (has_number && !is_one_of(variants, word)) break;
    model += word;
  }
  return model;
}

std::string instinct_name(unsigned device_id) {
  const auto* found = std::ranges::find(instincts, device_id, &Instinct::device_id);
  return found == instincts.end() ? "" : "AMD Instinct " + std::string(found->name);
}

std::string partition_profile(std::string_view model, std::size_t partitions) {
  if (partitions == 2) return "dpx";
  if (partitions == 3) return "tpx";
  // CPX makes a partition of each compute die, and an MI308X has only four.
  return partitions == 4 && model != "mi308x" ? "qpx" : "cpx";
}

std::string model_family(std::string_view model) {
  const bool is_instinct = model.starts_with("mi") && model.find_first_of(digits) == 2;
  return std::string(is_instinct ? model.substr(0, model.find_first_not_of(digits, 2)) : model);
}

void join_cards(std::vector<Gpu>& gpus, const std::vector<CardLink>& links) {
  Cards cards;
  std::map<std::string, std::string> named_hives;
  for (const Gpu& gpu : gpus) {
    cards.emplace(gpu.pci, LinkedCard{.first = gpu.pci});
    if (gpu.hive.empty()) continue;
    merge_hives(cards, gpu.pci, named_hives.emplace(gpu.hive, gpu.pci).first->second, Fabric::xgmi);
  }
  // A node's NVSwitches form one fabric, although no source lists the links between them.
  std::set<std::string> switched;
  for (const CardLink& each : links) {
    if (each.fabric != Fabric::nvswitch) {
      link(cards, each.from, each.to, each.fabric);
    } else if (switched.insert(each.from).second) {
      for (const std::string& other : switched) {
        link(cards, each.from, other, each.fabric);
      }
    }
  }
  for (Gpu& gpu : gpus) {
    const LinkedCard& card = cards[gpu.pci];
    gpu.fabric = card.fabric;
    gpu.peers.assign(card.peers.begin(), card.peers.end());
    gpu.hive = card.fabric == Fabric::none ? "" : card.first;
  }
}

std::string_view fabric_name(Fabric fabric) {
  switch (fabric) {
    case Fabric::nvlink:
      return "NVLink";
    case Fabric::nvswitch:
      return "NVSwitch";
    case Fabric::xgmi:
      return "XGMI";
    case Fabric::none:
      break;
  }
  return "PCIe";
}

}  // namespace gpu_runner
