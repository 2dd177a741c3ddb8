// Listing and pruning. Podman lets a volume pass that matches any one filter, so the gate leaves it
// to no engine's filters to tell a job's things from those of others.
#include <algorithm>

#include "agent/container/gate/api/handlers.hpp"
#include "agent/container/gate/api/mounts.hpp"
#include "agent/container/gate/leftovers.hpp"
#include "support/text.hpp"

namespace gpu_runner::gate {
namespace {

// From this version of the API on, named volumes are pruned only on request.
constexpr int spares_named_volumes = 42;

Answer<Array> own_entries(const Gate& gate, const std::string& target) {
  TRY_ASSIGN(const Value listed, gate.engine.call("GET", target));
  Array entries = listed.is_array() ? listed.array() : listed["Volumes"].array();
  std::erase_if(entries, [&](const Value& entry) {
    return entry["Labels"][job_label].string() != gate.token;
  });
  return entries;
}

// `wanted` is NAME or NAME=VALUE.
bool has_label(const Value& entry, const std::string& wanted) {
  const auto equals = wanted.find('=');
  const Value& value = entry["Labels"][wanted.substr(0, equals)];
  return equals == std::string::npos ? !value.is_null()
                                     : value.string() == wanted.substr(equals + 1);
}

bool is_chosen(const Value& entry, const Object& filters) {
  const auto has = [&](const std::string& wanted) { return has_label(entry, wanted); };
  // Nothing of a job is old, and all of it goes with the job.
  return filters["until"].is_null() && std::ranges::all_of(filters["label"].strings(), has) &&
         std::ranges::none_of(filters["label!"].strings(), has);
}

// Removes the chosen ones that the engine gives up without force, and gives the `key` of each.
Answer<std::vector<std::string>> prune(const Request& request, const std::string& listing,
                                       const char* key, std::string_view query = "") {
  const Gate& gate = request.gate;
  TRY_ASSIGN(const Object filters, gate.filters_of(request.exchange));
  TRY_ASSIGN(const Array entries, own_entries(gate, listing));
  const std::string kind = listing.substr(0, listing.find('/', 1));
  std::vector<std::string> removed;
  for (const auto& entry : entries) {
    const std::string& name = entry[key].string();
    if (!is_chosen(entry, filters)) continue;
    if (gate.engine.call("DELETE", fmt::format("{}/{}{}", kind, name, query))) {
      removed.push_back(name);
    }
  }
  return removed;
}

Answer<Array> list(const Request& request) {
  const Exchange& exchange = request.exchange;
  TRY_ASSIGN(const Object filters, request.gate.filters_of(exchange));
  return own_entries(request.gate, exchange.target(exchange.path(), as_query(filters)));
}

}  // namespace

Answer<> list_networks(const Request& request) {
  TRY_ASSIGN(const Array networks, list(request));
  return request.exchange.reply(200, networks);
}

Answer<> list_volumes(const Request& request) {
  TRY_ASSIGN(const Array volumes, list(request));
  return request.exchange.reply(200, Object{{"Volumes", volumes}});
}

Answer<std::size_t> count_networks(const Gate& gate) {
  TRY_ASSIGN(const Array networks, own_entries(gate, "/networks"));
  return networks.size();
}

Answer<> prune_containers(const Request& request) {
  // Anonymous volumes carry no label by which they could be found later.
  TRY_ASSIGN(const auto removed, prune(request, "/containers/json?all=1", "Id", "?v=1"));
  for (const auto& id : removed) {
    forget_container(request.gate, id);
  }
  return request.exchange.reply(200, Object{{"ContainersDeleted", removed}});
}

Answer<> prune_networks(const Request& request) {
  TRY_ASSIGN(const auto removed, prune(request, "/networks", "Name"));
  return request.exchange.reply(200, Object{{"NetworksDeleted", removed}});
}

Answer<> prune_volumes(const Request& request) {
  TRY_ASSIGN(const Object filters, request.gate.filters_of(request.exchange));
  const auto version = parse_integer(replace_all(request.exchange.target(""), "/v1.", ""));
  std::vector<std::string> removed;
  if (!filters["all"].is_null() || (version && *version < spares_named_volumes)) {
    TRY_ASSIGN(removed, prune(request, "/volumes", "Name"));
  }
  return request.exchange.reply(200, Object{{"VolumesDeleted", removed}});
}

}  // namespace gpu_runner::gate
