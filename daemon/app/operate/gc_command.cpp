// `gc`: shows what uses the state folder's space, and evicts down to the budget.
#include <unistd.h>

#include <algorithm>
#include <map>

#include "daemon/app/commands.hpp"
#include "daemon/app/terminal.hpp"
#include "daemon/node/disk/collect.hpp"
#include "daemon/state/state_folder.hpp"
#include "support/text.hpp"
#include "support/time.hpp"

namespace gpu_runner {
namespace {

struct Usage {
  std::string kind;
  std::string name;
  std::uint64_t kept = 0;
  std::uint64_t evicted = 0;
  std::time_t last_use = 0;
};

// Logs, and the entries of one repository's cache, are too many to list one by one.
std::string name_of(const StoredItem& item, const fs::path& state_folder) {
  if (!item.stored_image.name.empty()) return item.stored_image.name;
  const fs::path path = item.path.lexically_relative(state_folder);
  if (item.kind == "logs") return *path.begin();
  return item.kind == "cache" ? *path.begin() / *std::next(path.begin()) : path;
}

// Largest first.
std::vector<Usage> summarize(const GcReport& report, const fs::path& state_folder) {
  std::map<std::string, Usage> by_name;
  const auto add = [&](const std::vector<StoredItem>& items, std::uint64_t Usage::* sum) {
    for (const auto& item : items) {
      const std::string name = name_of(item, state_folder);
      Usage& usage = by_name.try_emplace(name, Usage{item.kind, name}).first->second;
      usage.*sum += item.size.bytes;
      usage.last_use = std::max(usage.last_use, item.last_use);
    }
  };
  add(report.kept, &Usage::kept);
  add(report.evicted, &Usage::evicted);
  std::vector<Usage> rows;
  for (const auto& [name, usage] : by_name) {
    if (usage.kept + usage.evicted > 0) rows.push_back(usage);
  }
  std::ranges::sort(rows, std::greater(), [](const Usage& row) { return row.kept + row.evicted; });
  return rows;
}

std::uint64_t total(const std::vector<Usage>& rows, std::uint64_t Usage::* part) {
  std::uint64_t sum = 0;
  for (const auto& row : rows) {
    sum += row.*part;
  }
  return sum;
}

// They have a budget of their own.
std::uint64_t kept_images(std::vector<Usage> rows) {
  std::erase_if(rows, [](const Usage& row) { return row.kind != "image"; });
  return total(rows, &Usage::kept);
}

Timestamp last_use(const Usage& row) {
  return std::min(now(), Timestamp(std::chrono::seconds(row.last_use)));
}

Value to_document(const std::vector<Usage>& rows, const DiskSpace& space, bool dry_run) {
  Array items;
  for (const auto& row : rows) {
    items.emplace_back(Object{{"kind", row.kind},
                              {"path", row.name},
                              {"kept_bytes", row.kept},
                              {"evicted_bytes", row.evicted},
                              {"last_use", to_rfc3339(last_use(row))}});
  }
  return Object{{"dry_run", dry_run},
                {"budget_bytes", space.budget.bytes},
                {"min_free_bytes", space.min_free.bytes},
                {"free_bytes", space.free.bytes},
                {"kept_bytes", total(rows, &Usage::kept) - kept_images(rows)},
                {"image_budget_bytes", space.image_budget},
                {"kept_image_bytes", kept_images(rows)},
                {"evicted_bytes", total(rows, &Usage::evicted)},
                {"items", items}};
}

void print_usage(const std::vector<Usage>& rows, const DiskSpace& space, bool dry_run) {
  const Terminal terminal(stdout);
  std::vector<std::vector<std::string>> table{
      {"KIND", "KEPT", dry_run ? "TO EVICT" : "EVICTED", "UNUSED FOR", "PATH"}};
  for (const auto& row : rows) {
    table.push_back({row.kind, describe_size(row.kept),
                     row.evicted == 0 ? "-" : describe_size(row.evicted),
                     describe_duration(now() - last_use(row)), terminal.sanitized(row.name)});
  }
  if (!rows.empty()) {
    terminal.print_table(table);
    terminal.print_line("");
  }
  terminal.print_line(
      fmt::format("{} {}, keeping {} of a budget of {}. The disk has {} free; jobs need {}.",
                  dry_run ? "Would evict" : "Evicted", describe_size(total(rows, &Usage::evicted)),
                  describe_size(total(rows, &Usage::kept) - kept_images(rows)),
                  describe_size(space.budget.bytes), describe_size(space.free.bytes),
                  describe_size(space.min_free.bytes)));
  if (kept_images(rows) == 0) return;
  terminal.print_line(fmt::format("Images take {} of their own budget of {}.",
                                  describe_size(kept_images(rows)),
                                  describe_size(space.image_budget)));
}

}  // namespace

Result<int> gc_command(const Invocation& invocation, bool dry_run) {
  const fs::path& state = invocation.state_folder;
  if (::access(state.c_str(), W_OK) != 0 && errno == EACCES) {
    return fail("{} belongs to another user; try again with sudo", state.string());
  }
  TRY(open_state_folder(state));
  const GcReport report = collect_garbage(state, measure_space(state, invocation.settings),
                                          dry_run ? GcMode::dry_run : GcMode::evict);
  const auto rows = summarize(report, state);
  const DiskSpace space = measure_space(state, invocation.settings);
  if (invocation.json) {
    print_json(to_document(rows, space, dry_run));
  } else {
    print_usage(rows, space, dry_run);
  }
  for (const auto& problem : report.problems) {
    print_warning(problem);
  }
  return report.problems.empty() ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace gpu_runner
