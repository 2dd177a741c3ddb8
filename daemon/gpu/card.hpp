// A physical card, which is what falls sick, with the partitions of it that the node leases.
#pragma once

#include <string>
#include <vector>

#include "daemon/gpu/machine.hpp"

namespace gpu_runner::health {

struct Card {
  // Usable as a file name. It stays the same when the card is moved or split in another way.
  std::string id;
  std::vector<Gpu> gpus;

  [[nodiscard]] const std::string& pci() const { return gpus.front().pci; }
  [[nodiscard]] Vendor vendor() const { return gpus.front().vendor; }
};

[[nodiscard]] std::string card_id(const Gpu& gpu);
[[nodiscard]] std::vector<Card> cards_of(const std::vector<Gpu>& gpus);

}  // namespace gpu_runner::health
