#include "agent/log/secret_finder.hpp"

#include <algorithm>
#include <bit>

#include "agent/log/regex.hpp"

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

constexpr int whole_secret = -1;

// A pattern's next match is sought inside its last, but only this far from the end: to start again
// at every byte of a long match would take quadratic time.
constexpr std::size_t longest_overlap = 128;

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

void SecretFinder::add_literal(std::string literal) {
  longest_literal_ = std::max(longest_literal_, literal.size());
  if (literal.size() <= NeedleSet::longest_needle) {
    needles_.add(literal, whole_secret);
    return;
  }
  const auto [stored, is_new] = long_literals_.insert(std::move(literal));
  if (!is_new) return;
  const std::string_view text = *stored;
  needles_.add(text.substr(0, NeedleSet::longest_needle), add_search({text}));
}

Result<> SecretFinder::add_pattern(std::string_view pattern) {
  TRY_ASSIGN(Regex regex, Regex::compile(pattern));
  const int tag = add_search({std::move(regex)});
  const auto clues = required_literals(pattern);
  if (clues.empty()) searches_without_clue_.push_back(tag);
  for (const auto& clue : clues) {
    needles_.add(clue, tag);
  }
  return {};
}

int SecretFinder::add_search(FullSearch search) {
  searches_.push_back(std::move(search));
  return static_cast<int>(searches_.size()) - 1;
}

const std::vector<SecretFinder::Range>& SecretFinder::find(std::string_view text) {
  ranges_.clear();
  due_ = searches_without_clue_;
  needles_.find(text, [this](const NeedleSet::Hit& hit) { take_hit(hit); });
  for (const int tag : due_) {
    FullSearch& search = searches_[tag];
    search.due = false;
    if (const auto* pattern = std::get_if<Regex>(&search.sought)) {
      find_pattern(*pattern, text);
    } else {
      find_long_literal(std::get<std::string_view>(search.sought), text);
    }
  }
  if (!due_.empty()) std::ranges::sort(ranges_, {}, &Range::begin);
  return ranges_;
}

void SecretFinder::take_hit(const NeedleSet::Hit& hit) {
  if (hit.tag != whole_secret) {
    if (!std::exchange(searches_[hit.tag].due, true)) due_.push_back(hit.tag);
  } else if (ranges_.empty() || ranges_.back().begin != hit.begin) {
    ranges_.push_back({hit.begin, hit.end});
  }
}

// Knuth-Morris-Pratt, which stays linear where the hits overlap.
void SecretFinder::find_long_literal(std::string_view literal, std::string_view text) {
  if (literal.size() > text.size()) return;
  // For each size of a prefix: the size of its longest proper prefix that is also its suffix.
  std::vector<std::size_t> border(literal.size() + 1);
  const auto extend = [&](std::size_t matched, char next) {
    while (matched > 0 && (matched == literal.size() || literal[matched] != next)) {
      matched = border[matched];
    }
    return literal[matched] == next ? matched + 1 : 0;
  };
  for (std::size_t size = 2; size <= literal.size(); ++size) {
    border[size] = extend(border[size - 1], literal[size - 1]);
  }
  std::size_t matched = 0;
  for (std::size_t end = 1; end <= text.size(); ++end) {
    matched = extend(matched, text[end - 1]);
    if (matched == literal.size()) ranges_.push_back({end - matched, end});
  }
}

void SecretFinder::find_pattern(const Regex& pattern, std::string_view text) {
  for (std::size_t from = 0; from < text.size();) {
    const Regex::Search outcome = pattern.search(text, from);
    // What could not be searched may hold a secret.
    if (outcome == Regex::Search::gave_up) ranges_.push_back({from, text.size()});
    if (outcome != Regex::Search::found) return;
    const std::string_view match = pattern.group(0);
    const auto begin = static_cast<std::size_t>(match.begin() - text.begin());
    const std::size_t end = begin + match.size();
    if (!match.empty()) ranges_.push_back({begin, end});
    from = std::max(begin + 1, end - std::min(end, longest_overlap));
  }
}

}  // namespace gpu_runner
