#include "agent/worker/engine/shared_images.hpp"

#include <algorithm>

#include "agent/common/engine/interface.hpp"
#include "agent/engine/registry.hpp"
#include "agent/engine/transfer.hpp"
#include "protocol/http/url.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/sockets.hpp"
#include "support/text.hpp"

namespace gpu_runner::engine {
namespace {

using container::Client;
using container::Report;
using container::request_for;
using container::StoreReply;
using container::with;

Client image_client(const JobEngine& engine, StopCheck should_stop) {
  return Client::through([&] { return engine.ask_root(RootRequest::image); },
                         std::move(should_stop));
}

Result<StoreReply> ask_store(
    const JobEngine& engine, const std::string& target, const Value& body,
    const Report& report = {}, const StopCheck& should_stop = [] { return false; }) {
  return container::ask_store(image_client(engine, should_stop), target, body, report);
}

EngineRoot root_of(const JobEngine& engine) {
  return {engine.kind(), JobEngine::folder() / "data"};
}

bool has_layers(const JobEngine& engine, const Image& image) {
  return image.layers.empty() || root_of(engine).has_layer(image.layer_ids().back());
}

Result<> add_layers(const JobEngine& engine, const Array& stored) {
  for (const auto& each : stored) {
    TRY(root_of(engine).add_layers(each["image"]["layers"].array(),
                                   fs::path(engine_place) / granted_folder));
  }
  return {};
}

// False if Docker cannot be restarted for it. The repository's next jobs then start with the
// layers.
Result<bool> change_root(JobEngine& engine, const Array& stored,
                         const std::function<Result<>()>& change) {
  if (engine.kind() == Kind::podman) return change().map([] { return true; });
  TRY_ASSIGN(const bool changed, engine.while_stopped(change));
  for (const auto& each : changed ? Array() : stored) {
    std::ignore = ask_store(engine, "/remember", Object{{"key", each["key"]}});
  }
  return changed;
}

// Such as a container of the job's. The node cannot reach it, and must not store what it serves.
bool is_jobs_registry(const JobEngine& engine, const Reference& name) {
  if (!is_on_loopback(name) || !engine.spec().features.private_network) return false;
  const auto parts = split(name.domain, ':');
  const auto listens = [&](std::int64_t number) {
    const int port = static_cast<int>(number);
    return !engine.spec().features.has_host_port(port) &&
           connect_to_loopback(port, parts[0] == "localhost" ? loopback_address : parts[0]);
  };
  return parts.size() > 1 ? listens(parse_integer(parts[1]).value_or(0))
                          : listens(443) || listens(80);
}

// The job's loopback is not the host's.
bool can_reach(const JobEngine& engine, const Reference& name) {
  const auto port = parse_integer(name.domain.substr(name.domain.find(':') + 1)).value_or(0);
  return !is_on_loopback(name) || (engine.spec().features.private_network &&
                                   engine.spec().features.has_host_port(static_cast<int>(port)));
}

}  // namespace

// One image on its way to the engine.
struct SharedImages::Delivery {
  SharedImages& owner;
  WantedImage wanted;
  Reference name;
  Report report = [](const Value&) {};
  StopCheck should_stop = [] { return false; };
  JobEngine& engine = owner.engine_;

  Result<> run() {
    if (!wanted.policy) return from_registry();
    TRY_ASSIGN(const bool is_there, from_node(container::is_any_copy_enough(wanted, name)));
    if (is_there) return {};
    if (wanted.policy == PullPolicy::never) {
      return fail(
          "The image {} is not on this node, and the pull policy is \"never\"; load it, or "
          "change containers.pull",
          name.short_name());
    }
    auto pulled = from_registry();
    if (pulled || should_stop() || container::is_final(pulled.error().message) ||
        !from_node(true).value_or(false)) {
      return pulled;
    }
    warn(fmt::format("Cannot pull {}, so the node's copy is used: {}", name.short_name(),
                     pulled.error().message));
    return {};
  }

  // The operator's image. With `copies`, also one that was pulled.
  Result<bool> from_node(bool copies) {
    if (copies && owner.has(wanted.name)) return true;
    if (!engine.is_own()) return false;
    Object request = request_for(wanted);
    request.set("copies", copies && !is_jobs_registry(engine, name));
    TRY_ASSIGN(const StoreReply reply, ask_store(engine, "/find", request, report, should_stop));
    if (reply.found()) TRY(install(reply));
    return reply.found();
  }

 private:
  void warn(const std::string& text) const { report(Object{{"status", text}, {"warning", true}}); }

  Result<> from_registry() {
    if (!engine.is_own() || is_jobs_registry(engine, name)) return pull_itself();
    TRY_ASSIGN(const StoreReply reply,
               ask_store(engine, "/pull", request_for(wanted), report, should_stop));
    return install(reply);
  }

  Result<> pull_itself() {
    TRY_ASSIGN(const auto use, engine.use());
    return container::pull_image(Client(engine.socket(), should_stop),
                                 {name.full(), wanted.platform, wanted.login}, report);
  }

  Result<> install(const StoreReply& reply) {
    const bool is_pulled = reply.request.target == "/pull";
    if (reply.images.empty()) {
      if (!owner.has_explained_.test_and_set()) warn(describe_no_sharing(reply.unshared));
      return is_pulled ? pull_itself() : copy(reply);
    }
    const Image image = decode_image(reply.images.front()["image"]);
    if (root_of(engine).id_of(name) == image.id) return {};
    TRY_ASSIGN(const bool is_shared, change_root(engine, reply.images, [&]() -> Result<> {
                 TRY(add_layers(engine, reply.images));
                 return root_of(engine).add_image(image);
               }));
    if (is_shared) return {};
    const bool has_all = has_layers(engine, image);
    if (!has_all) {
      report(Object{{"status",
                     "Docker takes the node's layers only while nothing is attached to it, "
                     "so this job gets a copy of its own"}});
    }
    if (is_pulled && can_reach(engine, name)) return pull_itself();
    return has_all ? load([&](const BodySink& sink) { return sink(without_layers(image)); })
                   : copy(reply);
  }

  // Docker does not look for the layers that it has.
  static std::string without_layers(const Image& image) {
    const Object manifest{{"Config", "config"}, {"Layers", image.layer_ids()}};
    return pack({{"config", from_base64(image.files[image.id].string()).value_or("")},
                 {"manifest.json", to_json(Array(1, manifest))}});
  }

  Result<> copy(const StoreReply& reply) {
    container::Call request = reply.request;
    request.body = with(request.body, "archive", true);
    TRY_ASSIGN(auto answer, image_client(engine, should_stop).open(request));
    if (answer.status == 201) {
      return load([&](const BodySink& sink) { return pass_body(answer.stream, sink); });
    }
    const Value said = parse_json(answer.read_message()).value_or(Value());
    return fail("cannot copy the node's image: {}", said["failure"].string());
  }

  Result<> load(const container::Upload& archive) {
    if (name.tag.empty()) {
      return fail("this job's engine cannot take the node's image by its digest; name it by a tag");
    }
    TRY_ASSIGN(const auto use, engine.use());
    TRY_ASSIGN(const std::string id, load_image(*use, archive));
    TRY(use->post(fmt::format("/images/{}/tag?repo={}&tag={}", id,
                              escape_url_component(name.repository()), name.tag)));
    return {};
  }
};

void SharedImages::prepare() {
  if (!engine_.shares() || engine_.kind() == Kind::podman) return;
  const auto reply = ask_store(engine_, "/wanted", Object());
  if (reply) std::ignore = add_layers(engine_, reply->images);
}

Result<> SharedImages::pull(Exchange& exchange) {
  const std::string given = exchange.parameter("fromImage");
  const std::string tag = exchange.parameter("tag");
  auto name = parse_reference(given);
  if (name && !tag.empty()) {
    name = parse_reference(name->repository() + (contains(tag, ":") ? "@" : ":") + tag);
  }
  if (!given.empty()) TRY(check_allowed(name ? name->full() : given));
  // An import, all tags of a repository, or a name that the engine may know better.
  if (!name || (tag.empty() && !given.ends_with(name->suffix()))) {
    TRY_ASSIGN(const auto use, engine_.use());
    return exchange.forward(engine_.socket());
  }
  WantedImage wanted{name->full(), exchange.parameter("platform"),
                     exchange.header("X-Registry-Auth")};
  if (const std::lock_guard held(mutex_); missed_.erase(name->full()) > 0)
    wanted.policy = PullPolicy::always;
  if (const auto policy = parse_integer(exchange.header(container::policy_header))) {
    wanted.policy = static_cast<PullPolicy>(*policy);
  }
  bool has_reported = false;
  const Report report = [&](const Value& line) {
    has_reported = true;
    std::ignore = exchange.report(line);
  };
  const StopCheck has_left = [&] { return exchange.has_client_left(); };
  auto done = Delivery{*this, wanted, *name, report, has_left}.run();
  if (done) return exchange.report(Value());
  // Client libraries tell a missing image by this status.
  if (has_reported || !container::is_refusal(done.error().message)) return done;
  return exchange.reply(404, Object{{"message", done.error().message}});
}

Result<bool> SharedImages::look_up(const std::string& name) {
  const auto parsed = parse_reference(name);
  if (!parsed || !check_allowed(name)) return false;
  const bool copies = engine_.spec().containers.pull != PullPolicy::always;
  TRY_ASSIGN(const bool found, Delivery{*this, {name}, *parsed}.from_node(copies));
  if (const std::lock_guard held(mutex_); !found) missed_.insert(parsed->full());
  return found;
}

void SharedImages::provide_layers(const std::vector<WantedImage>& images) {
  Array stored;
  for (WantedImage wanted : images) {
    const auto name = parse_reference(wanted.name);
    if (!name || is_jobs_registry(engine_, *name)) continue;
    // Where the engine's own pull would fail, it needs the name too.
    if (!can_reach(engine_, *name)) {
      wanted.policy = PullPolicy::always;
      std::ignore = Delivery{*this, wanted, *name}.run();
      continue;
    }
    const auto reply = ask_store(engine_, "/pull", request_for(wanted));
    if (!reply && !container::is_final(reply.error().message)) {
      std::ignore = Delivery{*this, wanted, *name}.from_node(true);
    }
    for (const auto& each : reply ? reply->images : Array()) {
      if (!has_layers(engine_, decode_image(each["image"]))) stored.push_back(each);
    }
  }
  if (stored.empty()) return;
  std::ignore = change_root(engine_, stored, [&] { return add_layers(engine_, stored); });
}

bool SharedImages::has(const std::string& name) {
  const auto parsed = parse_reference(name);
  if (!parsed) return false;
  // An engine that does not share may keep its names elsewhere.
  if (engine_.is_own() && !has_explained_.test()) return !root_of(engine_).id_of(*parsed).empty();
  return !inspect(parsed->short_name()).value_or(Value()).is_null();
}

Result<Value> SharedImages::inspect(const std::string& name) {
  TRY_ASSIGN(const auto use, engine_.use());
  return use->get(fmt::format("/images/{}/json", escape_url_path(name))).value_or(Value());
}

Result<Value> SharedImages::find(const std::string& name) {
  if (!engine_.is_own()) TRY(check_allowed(name));
  TRY_ASSIGN(Value image, inspect(name));
  if (!image.is_null() || !engine_.is_own()) return image;
  TRY(look_up(name));
  return inspect(name);
}

Result<> SharedImages::check_allowed(const std::string& name) const {
  const auto& allowed = engine_.spec().container_policy.images;
  if (allowed.empty()) return {};
  TRY_ASSIGN(const Reference parsed, parse_reference(name));
  if (parsed.is_allowed_by(allowed)) return {};
  return bad_input("{}the image {} is not allowed; add it to the pool's container_images",
                   refusal_mark, parsed.short_name());
}

}  // namespace gpu_runner::engine
