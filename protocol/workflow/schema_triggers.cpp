// The table for `on:`.
#include "protocol/workflow/schema.hpp"
#include "support/text.hpp"

namespace gpu_runner::schema {
namespace {

struct Event {
  std::string_view name;
  // The values of `types`, and the other keys, each of which takes one or more patterns.
  std::string_view types;
  std::string_view filters;
};

constexpr std::string_view changes = "created edited deleted";
constexpr std::string_view branches = "branches branches-ignore";
constexpr std::string_view branches_and_paths = "branches branches-ignore paths paths-ignore";
constexpr std::string_view pull_request_types =
    "assigned auto_merge_disabled auto_merge_enabled closed converted_to_draft demilestoned "
    "dequeued edited enqueued labeled locked milestoned opened ready_for_review reopened "
    "review_request_removed review_requested stacked synchronize unassigned unlabeled unlocked";

constexpr Event events[] = {
    {"branch_protection_rule", changes},
    {"check_run", "completed created requested_action rerequested"},
    {"check_suite", "completed"},
    {"create"},
    {"delete"},
    {"deployment"},
    {"deployment_status"},
    {"discussion",
     "answered category_changed created deleted edited labeled locked pinned transferred "
     "unanswered unlabeled unlocked unpinned"},
    {"discussion_comment", changes},
    {"fork"},
    {"gollum"},
    {"image_version", "created deleted ready", "names versions"},
    {"issue_comment", changes},
    {"issues",
     "assigned closed deleted demilestoned edited field_added field_removed labeled locked "
     "milestoned opened pinned reopened transferred typed unassigned unlabeled unlocked unpinned "
     "untyped"},
    {"label", changes},
    {"merge_group", "checks_requested", branches},
    {"milestone", "closed created deleted edited opened"},
    {"page_build"},
    {"project", "closed created deleted edited reopened"},
    {"project_card", "converted created deleted edited moved"},
    {"project_column", "created deleted moved updated"},
    {"public"},
    {"pull_request", pull_request_types, branches_and_paths},
    {"pull_request_comment", changes},
    {"pull_request_review", "dismissed edited submitted"},
    {"pull_request_review_comment", changes},
    {"pull_request_target", pull_request_types, branches_and_paths},
    {"push", "", "branches branches-ignore paths paths-ignore tags tags-ignore"},
    {"registry_package", "published updated"},
    {"release", "created deleted edited prereleased published released unpublished"},
    {"repository_dispatch", "", "types"},
    {"status"},
    {"watch", "started"},
    {"workflow_run", "completed in_progress requested", "branches branches-ignore workflows"},
};

Rule settings_of(const Event& event) {
  Properties keys;
  if (!event.types.empty()) keys.push_back({"types", one_or_list_of(word(event.types))});
  for (const auto& filter : split(event.filters, ' ')) {
    keys.push_back({filter, one_or_list_of(name())});
  }
  return keys.empty() ? null() : null() | record(keys);
}

Rule workflow_call() {
  constexpr Names at_start = names::github | names::inputs | names::vars;
  const Rule input = record({
      {"description", text()},
      {"type", word("string boolean number"), Presence::required},
      {"required", boolean()},
      {"default", with(at_start, text() | boolean() | number())},
  });
  const Rule secret = null() | record({{"description", text()}, {"required", boolean()}});
  const Rule output = record({
      {"description", text()},
      {"value", with(at_start | names::jobs, text()), Presence::required},
  });
  return null() | record({
                      {"inputs", map_of(input)},
                      {"secrets", map_of(secret)},
                      {"outputs", map_of(output)},
                  });
}

// GitHub ignores unknown keys here, and only here.
Rule workflow_dispatch() {
  const Properties input = {
      {"description", text()},      {"type", word("string boolean number choice environment")},
      {"required", boolean()},      {"default", text() | boolean() | number()},
      {"options", list_of(text())},
  };
  const Rule inputs = null() | map_of(null() | record(input, unread()));
  return null() | record({{"inputs", inputs}}, unread());
}

}  // namespace

Rule triggers() {
  Properties settings = {
      {"schedule", list_of(record({{"cron", name(), Presence::required}, {"timezone", name()}}))},
      {"workflow_call", workflow_call()},
      {"workflow_dispatch", workflow_dispatch()},
  };
  for (const auto& event : events) {
    settings.push_back({std::string(event.name), settings_of(event)});
  }
  Rule event_name;
  for (const auto& setting : settings) {
    event_name.words.push_back(setting.key);
  }
  return one_or_list_of(event_name) | record(settings);
}

}  // namespace gpu_runner::schema
