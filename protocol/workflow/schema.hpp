// The vocabulary of the tables that say what a workflow or an action file may hold.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/expression/expression.hpp"

namespace gpu_runner::schema {

// A set of the contexts and functions that expressions may name.
using Names = unsigned;

namespace names {
constexpr Names github = 1U << 0U;
constexpr Names inputs = 1U << 1U;
constexpr Names vars = 1U << 2U;
constexpr Names needs = 1U << 3U;
constexpr Names strategy = 1U << 4U;  // and matrix
constexpr Names secrets = 1U << 5U;
constexpr Names steps = 1U << 6U;
constexpr Names job = 1U << 7U;  // and runner
constexpr Names env = 1U << 8U;
constexpr Names jobs = 1U << 9U;
constexpr Names all_contexts = (1U << 10U) - 1;
constexpr Names hash_files = 1U << 10U;
constexpr Names step_status = 1U << 11U;
// As step_status, but success() and failure() may name jobs.
constexpr Names job_status = 1U << 12U;
}  // namespace names

// Good for parsing only: its contexts are null and its functions empty.
[[nodiscard]] Scope parsing_scope(Names allowed);

struct Shape;

// What one place in a file may hold. It allows nothing until a field says so.
struct Rule {
  enum class Text {
    none,
    any,
    not_empty,
    script,     // any, for a shell
    condition,  // an expression with or without ${{ }}, which implies success()
  };
  enum class Special {
    none,
    anything,         // any value, with its expressions parsed
    unread,           // any value, which is dropped
    forge_only,       // the runner does not act on it, so the Gitea dialects find no fault in it
    gitea_only,       // its key exists only in the Gitea dialects, which drop it
    gitea_evaluates,  // the Gitea dialects allow expressions here
  };

  bool null = false;
  bool boolean = false;
  bool number = false;
  Text text = Text::none;
  std::vector<std::string> words;
  // Allows a sequence of these.
  std::shared_ptr<const Rule> item;
  // Allows a mapping of one of these shapes. Its keys decide which.
  std::vector<std::shared_ptr<const Shape>> shapes;
  // Expressions may name these here and in everything below. With none, there may be none.
  Names names = 0;
  Special special = Special::none;
};

enum class Presence { optional, required };

struct Property {
  std::string key;
  Rule rule;
  Presence presence = Presence::optional;
};

using Properties = std::vector<Property>;

struct Shape {
  Properties properties;
  // For the value of any other key. Without it, there may be none.
  std::shared_ptr<const Rule> others;
};

[[nodiscard]] inline Rule null() {
  return {.null = true};
}
[[nodiscard]] inline Rule boolean() {
  return {.boolean = true};
}
[[nodiscard]] inline Rule number() {
  return {.number = true};
}
[[nodiscard]] inline Rule text() {
  return {.text = Rule::Text::any};
}
[[nodiscard]] inline Rule name() {
  return {.text = Rule::Text::not_empty};
}
[[nodiscard]] inline Rule script() {
  return {.text = Rule::Text::script};
}
[[nodiscard]] inline Rule condition() {
  return {.text = Rule::Text::condition};
}
[[nodiscard]] inline Rule anything() {
  return {.special = Rule::Special::anything};
}
[[nodiscard]] inline Rule unread() {
  return {.special = Rule::Special::unread};
}

// One of the words of `list`, which spaces separate.
[[nodiscard]] Rule word(std::string_view list);
[[nodiscard]] Rule list_of(const Rule& item);
[[nodiscard]] Rule one_or_list_of(const Rule& item);
[[nodiscard]] Rule map_of(const Rule& value);
[[nodiscard]] Rule record(Properties properties);
[[nodiscard]] Rule record(Properties properties, const Rule& others);
[[nodiscard]] Rule with(Names allowed, Rule rule);
[[nodiscard]] Rule marked(Rule::Special special, Rule rule);

// What either allows.
[[nodiscard]] Rule operator|(Rule first, const Rule& second);
[[nodiscard]] Properties operator+(Properties first, const Properties& second);

// The tables.
[[nodiscard]] const Rule& workflow_file();
[[nodiscard]] const Rule& action_file();

}  // namespace gpu_runner::schema
