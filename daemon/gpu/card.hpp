// A physical card, which is what falls sick, with the partitions of it that the node leases.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "daemon/gpu/machine.hpp"
#include "support/error.hpp"

namespace gpu_runner::health {

// A physical card, which is what falls sick, with the partitions of it that the node leases.
struct Card {
  // Usable as a file name. It stays the same when the card is moved or split in another way.
  std::string id;
  std::vector<Gpu> gpus;

  [[nodiscard]] const std::string& pci() const { return gpus.front().pci; }
  [[nodiscard]] Vendor vendor() const { return gpus.front().vendor; }
};

[[nodiscard]] std::string card_id(const Gpu& gpu);
[[nodiscard]] std::vector<Card> cards_of(const std::vector<Gpu>& gpus);

// The position in Machine::gpus of a GPU on the card with this number, PCI address or id.
[[nodiscard]] Result<std::size_t> find_gpu_on_card(const Machine& machine, const std::string& name);

}  // namespace gpu_runner::health
