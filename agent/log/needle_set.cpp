#include "agent/log/needle_set.hpp"

#include <algorithm>
#include <bit>

namespace gpu_runner {
namespace {

constexpr std::size_t longest_head = 8;
constexpr int head_hash_bits = 21;

// The first byte stays apart, so that a needle of one or two bytes takes only 256 slots.
std::size_t start_slot(unsigned char first, unsigned char second, unsigned char third) {
  return first | ((second * 9U + third) & 0xffU) << 8;
}

// Passes over positions at which no needle starts, four at a time, and leaves at least three bytes.
// Nearly every byte of every log is seen only here.
std::size_t skip_ahead(const std::uint8_t* head_sizes, std::string_view text, std::size_t at) {
  const auto sizes_at = [&, bytes = text.data()](std::size_t position) {
    return head_sizes[start_slot(bytes[position], bytes[position + 1], bytes[position + 2])];
  };
  while (at + 6 < text.size() &&
         (sizes_at(at) | sizes_at(at + 1) | sizes_at(at + 2) | sizes_at(at + 3)) == 0) {
    at += 4;
  }
  return at;
}

std::size_t head_slot(std::string_view head) {
  std::uint64_t bytes = 0;
  for (const unsigned char byte : head) {
    bytes = bytes << 8 | byte;
  }
  return bytes * 0x9e3779b97f4a7c15U >> (64 - head_hash_bits);
}

}  // namespace

NeedleSet::NeedleSet() : head_sizes_(1 << 16), heads_(1 << head_hash_bits) {}

void NeedleSet::add(std::string_view needle, int tag) {
  auto& tags = tags_[std::string(needle)];
  if (std::ranges::find(tags, tag) == tags.end()) tags.push_back(tag);
  const std::string_view head = needle.substr(0, longest_head);
  heads_[head_slot(head)] = true;
  const unsigned size_bit = 1U << (head.size() - 1);
  if (head.size() >= 3) {
    head_sizes_[start_slot(head[0], head[1], head[2])] |= size_bit;
    return;
  }
  for (unsigned following = 0; following < 256; ++following) {
    head_sizes_[start_slot(head[0], 0, following)] |= size_bit;
  }
}

void NeedleSet::find(std::string_view text, const std::function<void(const Hit&)>& report) const {
  if (tags_.empty()) return;
  const auto examine = [&](std::size_t position, unsigned sizes) {
    if (sizes != 0 && may_start_needle(text.substr(position), sizes)) [[unlikely]] {
      look_up(text, position, report);
    }
  };
  std::size_t at = 0;
  for (; at + 2 < text.size(); ++at) {
    at = skip_ahead(head_sizes_.data(), text, at);
    examine(at, head_sizes_[start_slot(text[at], text[at + 1], text[at + 2])]);
  }
  for (; at < text.size(); ++at) {
    examine(at, head_sizes_[start_slot(text[at], 0, 0)]);
  }
}

bool NeedleSet::may_start_needle(std::string_view text, unsigned head_sizes) const {
  for (; head_sizes != 0; head_sizes &= head_sizes - 1) {
    if (heads_[head_slot(text.substr(0, std::countr_zero(head_sizes) + 1))]) return true;
  }
  return false;
}

// The last needle that does not sort after the text is either its longest prefix among the needles,
// or shares with it at least as much as any such prefix does.
void NeedleSet::look_up(std::string_view text, std::size_t position,
                        const std::function<void(const Hit&)>& report) const {
  std::string_view window = text.substr(position, longest_needle);
  while (!window.empty()) {
    const auto after = tags_.upper_bound(window);
    if (after == tags_.begin()) return;
    const auto& [needle, tags] = *std::prev(after);
    if (!window.starts_with(needle)) {
      window = {window.begin(), std::ranges::mismatch(window, needle).in1};
      continue;
    }
    for (const int tag : tags) {
      report({position, position + needle.size(), tag});
    }
    window = window.substr(0, needle.size() - 1);
  }
}

}  // namespace gpu_runner
