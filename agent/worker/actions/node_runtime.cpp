#include "agent/worker/actions/node_runtime.hpp"

#include "support/text.hpp"

namespace gpu_runner {
namespace {

// The releases that the official runner ships.
constexpr std::string_view node20_release = "20.20.2";
constexpr std::string_view node24_release = "24.19.0";

struct InstalledNode {
  fs::path program;
  int version = 0;
};

int version_of(const fs::path& program) {
  const auto output = run_program({{program.string(), "--version"}}, std::chrono::seconds(10));
  if (!output || output->status != 0 || !output->out.starts_with('v')) return 0;
  return static_cast<int>(
      parse_integer(output->out.substr(1, output->out.find('.') - 1)).value_or(0));
}

// The first on the PATH with at least this version, else the newest there.
InstalledNode find_installed(const std::string& search_path, int version) {
  InstalledNode best;
  for (const auto& folder : split(search_path, ':')) {
    const auto program = find_program("node", folder);
    const int found = program ? version_of(*program) : 0;
    if (found > best.version) best = {*program, found};
    if (found >= version) break;
  }
  return best;
}

struct Switch {
  bool on = false;
  bool from_workflow = false;
};

Switch read_switch(std::string_view name, const JobFacts& facts, const Object& env) {
  if (const Value* value = env.find(name)) return {is_switched_on(*value), true};
  return {is_switched_on(facts.host_variable(name)), false};
}

}  // namespace

int choose_node_version(int declared, const JobFacts& facts, const Object& env, StepLog& log) {
  if (declared >= 24 || facts.flag("actions.runner.requirenode24")) return 24;
  const bool newer_by_default = facts.flag("actions.runner.usenode24bydefault");
  const Switch older = read_switch("ACTIONS_ALLOW_USE_UNSECURE_NODE_VERSION", facts, env);
  const Switch newer = read_switch("FORCE_JAVASCRIPT_ACTIONS_TO_NODE24", facts, env);
  if (older.on && newer.on && older.from_workflow == newer.from_workflow) {
    log.warning(
        "Both FORCE_JAVASCRIPT_ACTIONS_TO_NODE24 and ACTIONS_ALLOW_USE_UNSECURE_NODE_VERSION are "
        "set to true; the default Node.js version is used.");
    return newer_by_default ? 24 : 20;
  }
  if (newer_by_default) return older.on ? 20 : 24;
  return newer.on ? 24 : 20;
}

Result<fs::path> NodeRuntimes::program(int version, Place& place, StepLog& log,
                                       const Fetching& fetching) {
  const std::lock_guard held(mutex_);
  if (const auto known = found_.find({version, &place}); known != found_.end())
    return known->second;
  TRY_ASSIGN(fs::path program, find_for(version, place, log, fetching));
  found_.emplace(std::pair{version, &place}, program);
  return program;
}

void NodeRuntimes::note_upgraded(std::string action) {
  const std::lock_guard held(mutex_);
  upgraded_.insert(std::move(action));
}

void NodeRuntimes::warn_about_upgraded(StepLog& log) {
  const std::lock_guard held(mutex_);
  if (upgraded_.empty()) return;
  const std::vector<std::string> actions(upgraded_.begin(), upgraded_.end());
  log.warning(
      fmt::format("Node.js 20 is deprecated. The following actions target Node.js 20 but are being "
                  "forced to run on Node.js 24: {}.",
                  join(actions, ", ")));
}

Result<fs::path> NodeRuntimes::find(int version, StepLog& log, const Fetching& fetching) {
  const ActionsSettings& settings = facts_.spec().actions;
  const std::string& configured = version == 24 ? settings.node24 : settings.node20;
  if (!configured.empty()) {
    if (find_program(configured, "")) return configured;
    return fail("actions.node{} is {}, which a job cannot run; correct the setting", version,
                configured);
  }
  const InstalledNode installed = find_installed(facts_.host_variable("PATH"), version);
  if (installed.version >= version) return installed.program;

  auto item = download(version, settings.node_mirror, "", fetching);
  if (item) return item;
  const auto problem = fmt::format(
      "Node.js {} is not installed and could not be downloaded: {}. Install it, or set "
      "actions.node{} or actions.node_mirror.",
      version, item.error().message, version);
  if (installed.version == 0 || fetching.should_stop()) return fail("{}", problem);
  log.warning(fmt::format("{} Actions run on Node.js {} instead.", problem, installed.version));
  return installed.program;
}

Result<fs::path> NodeRuntimes::find_for(int version, Place& place, StepLog& log,
                                        const Fetching& fetching) {
  const ActionsSettings& settings = facts_.spec().actions;
  const bool musl = place.uses_musl();
  if (!musl) {
    TRY_ASSIGN(const fs::path usual, find(version, log, fetching));
    auto adopted = place.adopt(usual);
    if (adopted) return adopted;
    // A download does not help a container that has not started.
    TRY(place.find("sh", place.search_path()));
    log.say(adopted.error().message);
  }
  auto item = (musl ? download(version, settings.node_musl_mirror, "-musl", fetching)
                    : download(version, settings.node_mirror, "", fetching))
                  .and_then([&](const fs::path& program) { return place.adopt(program); });
  if (item || fetching.should_stop()) return item;
  const auto problem = fmt::format("The runner has no Node.js {} for this image: {}.", version,
                                   item.error().message);
  auto own = place.find("node", place.search_path());
  if (!own) return fail("{} Install node in the image, or the libraries that it lacks.", problem);
  log.warning(fmt::format("{} Actions run on the image's {} instead.", problem, own->string()));
  return own;
}

Result<fs::path> NodeRuntimes::download(int version, const std::string& mirror,
                                        std::string_view flavour, const Fetching& fetching) {
  const StoreRequest request{
      .kind = StoreRequest::Kind::node,
      .url = mirror,
      .ref = fmt::format("{}{}", version == 24 ? node24_release : node20_release, flavour)};
  TRY_ASSIGN(const StoreItem item, store_.fetch(request, fetching.progress, fetching.should_stop));
  return item.folder / item.details["program"].string();
}

}  // namespace gpu_runner
