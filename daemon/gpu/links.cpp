#include "daemon/gpu/links.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace gpu_runner {
namespace {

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
