// The names of images. A job's own exist only in its gate, so it can change no other job's.
#include <algorithm>

#include "agent/container/gate/api/handlers.hpp"
#include "agent/container/gate/host/container_process.hpp"
#include "agent/container/gate/images/ledger.hpp"
#include "agent/container/gate/judge/fields.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"

namespace gpu_runner::gate {
namespace {

constexpr std::string_view id_prefix = "sha256:";

std::optional<std::string> held_id(Gate& gate, const std::string& text) {
  const auto held = gate.holdings.lock();
  if (const auto name = parse_reference(text); name && held->images.contains(name->full())) {
    return held->images.at(name->full());
  }
  const std::string start = text.starts_with(id_prefix) ? text : std::string(id_prefix) + text;
  const auto found = held->image_ids.lower_bound(start);
  const bool matches = found != held->image_ids.end() && found->starts_with(start);
  return matches && start.size() >= id_prefix.size() + 4 ? std::optional(*found) : std::nullopt;
}

// Null unless the engine has it and the ledger does not hide this name.
Answer<Value> unhidden_image(Gate& gate, const Reference& name) {
  if (!judge_image(name, gate.job.spec.container_policy)) return Value();
  TRY_ASSIGN(const LedgerEntry entry,
             LedgerEntry::open(gate.job.spec.state_folder, gate.engine, name.full(),
                               [&] { return has_ended(gate.job.process); }));
  if (entry.is_hidden()) return Value();
  TRY_ASSIGN(Value image, entry.inspect());
  if (image.is_null()) return image;
  TRY_ASSIGN(gate.holdings.lock()->image_uses[name.full()], entry.use());
  return image;
}

// Null unless the engine has it and every job may use it.
Answer<Value> shared_image(Gate& gate, const Reference& name) {
  if (name.digest.empty()) return unhidden_image(gate, name);
  if (!judge_image(name, gate.job.spec.container_policy)) return Value();
  // By its digest, a private image could be had under a name that the ledger does not know. So a
  // digest gives only what one of the image's tags would give.
  const auto pinned = gate.engine.call("GET", "/images/" + name.full() + "/json");
  if (!pinned) return pinned.error().status == 404 ? Value() : pinned;
  for (const auto& text : (*pinned)["RepoTags"].strings()) {
    const auto tag = parse_reference(text);
    if (!tag || tag->repository() != name.repository()) continue;
    TRY_ASSIGN(Value image, unhidden_image(gate, *tag));
    if (image["Id"].string() == (*pinned)["Id"].string()) return image;
  }
  return Value();
}

std::vector<Reference> names_of(Gate& gate, const std::string& id) {
  std::vector<Reference> names;
  for (const auto held = gate.holdings.lock(); const auto& [name, its_id] : held->images) {
    const auto parsed = parse_reference(name);
    if (its_id == id && parsed && parsed->digest.empty()) names.push_back(*parsed);
  }
  return names;
}

Value with_job_names(const Value& image, const std::vector<Reference>& names) {
  std::vector<std::string> texts(names.size());
  std::ranges::transform(names, texts.begin(), &Reference::short_name);
  std::vector<std::string> digests = image["RepoDigests"].strings();
  std::erase_if(digests,
                [](const std::string& each) { return each.starts_with(build_repository); });
  return with_field(with_field(image, "RepoTags", texts), "RepoDigests", digests);
}

// That of `docker images PATTERN`.
std::string wanted_pattern(const Exchange& exchange) {
  const Value filters = parse_json(exchange.parameter("filters"), KeyCase::exact).value_or(Value());
  const Value& patterns = filters["reference"];
  if (!patterns.object().empty()) return patterns.object().begin()->first;
  return patterns.array().empty() ? "" : patterns.array().front().string();
}

}  // namespace

void name_image(Gate& gate, const Reference& name, const std::string& id) {
  const auto held = gate.holdings.lock();
  held->images[name.full()] = id;
  held->image_ids.insert(id);
}

Answer<Value> find_image(Gate& gate, const std::string& text) {
  if (const auto id = held_id(gate, text))
    return gate.engine.call("GET", "/images/" + *id + "/json");
  const auto name = parse_reference(text);
  if (!name) return deny(404, "No such image: {}", name.error().message);
  TRY_ASSIGN(Value image, shared_image(gate, *name));
  // That is where Podman keeps what was built on the node under a short name.
  if (const auto local = parse_reference("localhost/" + text); image.is_null() && local) {
    TRY_ASSIGN(image, shared_image(gate, *local));
  }
  if (image.is_null()) {
    TRY(judge_image(*name, gate.job.spec.container_policy));
    return deny(404, "No such image: {}", name->short_name());
  }
  name_image(gate, *name, image["Id"].string());
  return image;
}

Answer<> list_images(const Request& request) {
  Gate& gate = request.gate;
  const std::string pattern = wanted_pattern(request.exchange);
  if (!pattern.empty()) std::ignore = find_image(gate, pattern);
  TRY_ASSIGN(const Value all, gate.engine.call("GET", request.exchange.target("/images/json")));
  const bool only_unnamed =
      contains(request.exchange.parameter("filters"), R"("dangling":{"true")");
  Array shown;
  for (const auto& image : all.array()) {
    auto names = names_of(gate, image["Id"].string());
    if (!pattern.empty()) {
      std::erase_if(names, [&](const Reference& name) { return !name.matches(pattern); });
    }
    if (!names.empty() && !only_unnamed) shown.push_back(with_job_names(image, names));
  }
  return request.exchange.reply(200, shown);
}

Answer<> inspect_image(const Request& request) {
  TRY_ASSIGN(const Value image, find_image(request.gate, request.name));
  return request.exchange.reply(
      200, with_job_names(image, names_of(request.gate, image["Id"].string())));
}

Answer<> image_history(const Request& request) {
  TRY_ASSIGN(const Value image, find_image(request.gate, request.name));
  return request.exchange.forward(
      request.exchange.target("/images/" + image["Id"].string() + "/history"));
}

Answer<> tag_image(const Request& request) {
  const std::string tag = request.exchange.parameter("tag");
  TRY_ASSIGN(const Reference name,
             parse_reference(request.exchange.parameter("repo") + (tag.empty() ? "" : ":" + tag)));
  TRY_ASSIGN(const Value image, find_image(request.gate, request.name));
  name_image(request.gate, name, image["Id"].string());
  return request.exchange.reply(201);
}

// Only the job's name for it goes. The image itself goes with the job or by the node's budget.
Answer<> remove_image(const Request& request) {
  TRY_ASSIGN(const Value image, find_image(request.gate, request.name));
  auto names = names_of(request.gate, image["Id"].string());
  const std::string asked = parse_reference(request.name).value_or(Reference()).full();
  const auto is_other = [&](const Reference& name) { return name.full() != asked; };
  if (!std::ranges::all_of(names, is_other)) std::erase_if(names, is_other);
  Array removed;
  for (const auto& name : names) {
    request.gate.holdings.lock()->images.erase(name.full());
    removed.emplace_back(Object{{"Untagged", name.short_name()}});
  }
  return request.exchange.reply(200, removed);
}

}  // namespace gpu_runner::gate
