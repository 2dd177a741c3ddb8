#include "agent/log/regex_literals.hpp"

#include <algorithm>
#include <cctype>
#include <utility>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

// Alternatives. None means that nothing is known.
using Texts = std::vector<std::string>;

constexpr std::size_t most_spellings = 64;
constexpr std::size_t longest_literal = 32;

enum class LetterCase { exact, ignored };
enum class Repeat { once, at_least_once, maybe_never };

// One item of a pattern: all of its spellings if they are few, or else texts that it must hold.
struct Atom {
  Texts spellings;
  Texts required;
};

bool is_alphanumeric(unsigned char c) {
  return c < 0x80 && std::isalnum(c) != 0;
}

std::size_t shortest(const Texts& texts) {
  return texts.empty() ? 0 : std::ranges::min_element(texts, {}, &std::string::size)->size();
}

void keep_better(Texts& best, Texts other) {
  if (shortest(other) > shortest(best)) best = std::move(other);
}

Texts concatenate(const Texts& heads, const Texts& tails) {
  if (heads.empty()) return tails;
  Texts all;
  for (const auto& head : heads) {
    for (const auto& tail : tails) {
      all.push_back(head + tail);
    }
  }
  return all;
}

Atom one_of(std::string_view characters, LetterCase letter_case) {
  Atom atom;
  for (const char c : characters) {
    const std::string text(1, c);
    if (static_cast<unsigned char>(c) >= 0x80) return {};
    const bool both = letter_case == LetterCase::ignored && to_lower(text) != to_upper(text);
    atom.spellings.push_back(both ? to_lower(text) : text);
    if (both) atom.spellings.push_back(to_upper(text));
  }
  return atom;
}

class Reader {
 public:
  explicit Reader(std::string_view pattern) : rest_(pattern) {}

  Texts read() {
    Texts texts = read_alternatives(LetterCase::exact);
    return understood_ ? texts : Texts();
  }

 private:
  bool take(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  std::string_view take_bytes(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  Atom give_up() {
    understood_ = false;
    rest_ = {};
    return {};
  }

  Texts read_alternatives(LetterCase letter_case) {
    Texts all;
    bool each_has_one = true;
    do {
      const Texts branch = read_sequence(letter_case);
      each_has_one = each_has_one && !branch.empty();
      all.insert(all.end(), branch.begin(), branch.end());
    } while (take("|"));
    return each_has_one ? all : Texts();
  }

  Texts read_sequence(LetterCase letter_case) {
    Texts best;
    // The spellings of the items since the last one that is not fixed.
    Texts run;
    while (!rest_.empty() && !rest_.starts_with('|') && !rest_.starts_with(')')) {
      Atom atom = read_atom(letter_case);
      const Repeat repeat = read_repeat();
      if (repeat == Repeat::maybe_never) atom = {};
      const bool full =
          run.size() * atom.spellings.size() > most_spellings || shortest(run) >= longest_literal;
      if (full || atom.spellings.empty()) keep_better(best, std::exchange(run, {}));
      run = concatenate(run, atom.spellings);
      if (repeat != Repeat::once) keep_better(best, std::exchange(run, {}));
      keep_better(best, std::move(atom.required));
    }
    keep_better(best, std::move(run));
    return best;
  }

  Atom read_atom(LetterCase letter_case) {
    if (take("(?i:")) return read_group(LetterCase::ignored);
    if (take("(?:") || take("(")) return read_group(letter_case);
    if (take("[")) return read_class(letter_case);
    if (take("\\")) {
      const std::string_view escaped = take_bytes(1);
      if (contains("bBdDsSwWnrt", escaped)) return {};
      return is_alphanumeric(escaped.front()) ? give_up() : one_of(escaped, letter_case);
    }
    const std::string_view character = take_bytes(1);
    // This also catches every other kind of group, by its "?" or "*".
    if (contains("?*+{", character)) return give_up();
    return contains(".^$", character) ? Atom() : one_of(character, letter_case);
  }

  Atom read_group(LetterCase letter_case) {
    Atom atom{.required = read_alternatives(letter_case)};
    take(")");
    return atom;
  }

  Atom read_class(LetterCase letter_case) {
    std::string members;
    while (!rest_.empty() && !rest_.starts_with(']')) {
      members += take_bytes(rest_.starts_with('\\') ? 2 : 1);
    }
    take("]");
    // In each of these the class may not have ended here.
    const bool doubtful = members.empty() || members == "^" || contains(members, "[") ||
                          contains(members, "\\Q") || contains(members, "\\E") ||
                          contains(members, "\\c");
    if (doubtful) return give_up();
    const bool few = members.size() <= 8 && std::ranges::all_of(members, is_alphanumeric);
    return few ? one_of(members, letter_case) : Atom();
  }

  Repeat read_repeat() {
    Repeat repeat = Repeat::once;
    if (take("?") || take("*")) {
      repeat = Repeat::maybe_never;
    } else if (take("+")) {
      repeat = Repeat::at_least_once;
    } else if (take("{")) {
      const std::string_view bounds = take_bytes(rest_.find_first_not_of("0123456789,"));
      const auto least = parse_integer(bounds.substr(0, bounds.find(',')));
      if (!take("}") || !least) give_up();
      if (bounds != "1") repeat = least == 0 ? Repeat::maybe_never : Repeat::at_least_once;
    } else {
      return repeat;
    }
    take("?");
    return repeat;
  }

  std::string_view rest_;
  bool understood_ = true;
};

}  // namespace

std::vector<std::string> required_literals(std::string_view pattern) {
  return Reader(pattern).read();
}

}  // namespace gpu_runner
