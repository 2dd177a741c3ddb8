// `fleet`: the status of several nodes in one table.
#include <algorithm>
#include <map>

#include "daemon/app/commands.hpp"
#include "daemon/app/fleet/asking.hpp"
#include "daemon/app/terminal.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// How many of the entries have each value in this field.
std::map<std::string, std::size_t> tally(const Value& entries, std::string_view field) {
  std::map<std::string, std::size_t> counts;
  for (const Value& entry : entries.array()) {
    ++counts[entry[field].string()];
  }
  return counts;
}

// Of one node, or of all that answered.
struct NodeCounts {
  std::size_t gpus = 0;
  std::size_t free = 0;
  std::size_t leased = 0;
  std::size_t running = 0;
  std::size_t waiting = 0;

  void add(const Value& status) {
    auto gpu_states = tally(status["gpus"], "state");
    auto job_states = tally(status["jobs"], "state");
    gpus += status["gpus"].array().size();
    free += status["paused"].is_null() ? gpu_states["free"] : 0;
    leased += gpu_states["leased"];
    const std::size_t without_gpus = tally(status["jobs"], "phase")["waiting_for_gpus"];
    running += job_states["running"] - without_gpus;
    waiting += job_states["waiting"] + without_gpus;
  }

  [[nodiscard]] Object describe() const {
    return {{"gpus", Object{{"total", gpus}, {"free", free}, {"leased", leased}}},
            {"jobs", Object{{"running", running}, {"waiting", waiting}}}};
  }
};

// What keeps the node or some of its GPUs from taking jobs.
std::vector<std::string> troubles_of(const Value& status) {
  std::vector<std::string> troubles;
  if (status["state"].string() != "running") troubles.push_back(status["state"].string());
  if (!status["drained"].is_null()) {
    const std::string& reason = status["drained"]["reason"].string();
    troubles.push_back(reason.empty() ? "drained" : "drained: " + reason);
  } else if (status["paused"].is_string()) {
    troubles.push_back("paused: " + status["paused"].string());
  }
  for (const auto& [state, count] : tally(status["gpus"], "state")) {
    if (state == "free" || state == "leased") continue;
    troubles.push_back(fmt::format("{} {}", counted(count, "GPU"), state));
  }
  for (const auto& [state, count] : tally(status["forges"], "state")) {
    if (state != "online") troubles.push_back(fmt::format("{} {}", counted(count, "forge"), state));
  }
  if (status["forges"].array().empty()) troubles.emplace_back("not registered");
  return troubles;
}

bool is_status(const Value& document) {
  return document["state"].is_string() && document["gpus"].is_array() &&
         document["jobs"].is_array();
}

Value text_or_null(const Value& value) {
  return value.is_string() ? value : Value();
}

Value describe_answer(const fleet::Answer& answer) {
  Object node{{"address", answer.address}};
  if (!answer.document) {
    node.set("error", answer.document.error().message);
    return node;
  }
  const Value& status = *answer.document;
  // Release 0.1 tells its name and its version only on the web.
  node.merge({{"error", Value()},
              {"name", text_or_null(status["name"])},
              {"version", text_or_null(status["version"])}});
  NodeCounts counts;
  counts.add(status);
  node.merge(counts.describe());
  node.merge({{"troubles", troubles_of(status)}, {"status", status}});
  return node;
}

std::string models_cell(const Value& gpus) {
  std::vector<std::string> models;
  for (const auto& [model, count] : tally(gpus, "model")) {
    models.push_back(fmt::format("{} × {}", count, model));
  }
  return models.empty() ? "none" : name_cell(join(models, ", "));
}

std::vector<std::string> node_row(const Terminal& terminal, const Value& node) {
  constexpr std::size_t widest_word = 30;
  constexpr std::size_t widest_health = 200;
  const std::string& address = node["address"].string();
  if (node["error"].is_string()) {
    return {address, "-", "-",
            "-",     "-", "-",
            "-",     "-", terminal.styled(Style::red, "down: " + node["error"].string())};
  }
  const auto word = [](const Value& text) {
    return text.is_null() ? "?" : line_cell(text.string(), widest_word);
  };
  const auto figure = [&](const char* group, const char* field) {
    return std::to_string(node[group][field].integer());
  };
  const std::string troubles = line_cell(join(node["troubles"].strings(), "; "), widest_health);
  return {address,
          word(node["name"]),
          word(node["version"]),
          models_cell(node["status"]["gpus"]),
          figure("gpus", "free"),
          figure("gpus", "leased"),
          figure("jobs", "running"),
          figure("jobs", "waiting"),
          troubles.empty() ? terminal.styled(Style::green, "ok")
                           : terminal.styled(Style::yellow, troubles)};
}

void print_fleet(const Array& nodes, std::size_t answered, const NodeCounts& all) {
  const Terminal terminal(stdout);
  std::vector<std::vector<std::string>> rows{
      {"NODE", "NAME", "VERSION", "GPUS", "FREE", "LEASED", "RUNNING", "WAITING", "HEALTH"}};
  for (const Value& node : nodes) {
    rows.push_back(node_row(terminal, node));
  }
  terminal.print_table(rows);
  terminal.print_line(fmt::format("\n{} of {} answered: {} of {} free, {} running and {} waiting.",
                                  answered, counted(nodes.size(), "node"), all.free,
                                  counted(all.gpus, "GPU"), counted(all.running, "job"),
                                  all.waiting));
}

}  // namespace

Result<int> fleet_command(const Invocation& invocation, const FleetOptions& options) {
  const fleet::Question question{.command = "status"};
  TRY_ASSIGN(auto answers, fleet::ask_nodes(options, question));
  Array nodes;
  NodeCounts all;
  std::size_t answered = 0;
  for (fleet::Answer& answer : answers) {
    if (answer.document && !is_status(*answer.document)) answer.document = fleet::strange_answer();
    nodes.push_back(describe_answer(answer));
    if (!answer.document) continue;
    ++answered;
    all.add(*answer.document);
  }
  if (invocation.json) {
    Object document{{"answered", answered}};
    document.merge(all.describe());
    document.set("nodes", nodes);
    print_json(document);
  } else {
    print_fleet(nodes, answered, all);
  }
  return answered == nodes.size() ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace gpu_runner
