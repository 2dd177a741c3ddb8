#include "agent/log/secret_finder.hpp"

#include <algorithm>

#include "agent/log/regex_literals.hpp"

namespace gpu_runner {
namespace {

constexpr int whole_secret = -1;

// A pattern's next match is sought inside its last, but only this far from the end: to start again
// at every byte of a long match would take quadratic time.
constexpr std::size_t longest_overlap = 128;

}  // namespace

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
