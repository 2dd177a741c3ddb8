#include "agent/services/images/requests.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "agent/common/engine/interface.hpp"
#include "agent/contract/spec_files.hpp"
#include "agent/engine/pull.hpp"
#include "agent/engine/registry.hpp"
#include "agent/engine/transfer.hpp"
#include "agent/services/images/puller.hpp"
#include "protocol/value/json.hpp"
#include "support/channel.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner::engine {
namespace {

using namespace std::chrono_literals;
using container::Call;
using container::Client;

constexpr std::size_t most_wanted = 8;
// Where release 0.1 has the builds of jobs that are still running.
constexpr std::string_view old_builds = "localhost/gpu-runner-build-";

struct Record {
  std::string key;
  Image image;
};

class Request {
 public:
  Request(const HostSpec& spec, const Program& program, const Result<MountedStore>& place, Fd line,
          const Fd& root)
      : spec_(spec), program_(program), place_(place), line_(std::move(line)), root_(root) {}

  void answer() {
    const auto done = join_node_network(spec_).and_then([this](Environment proxy) {
      network_ = {std::move(proxy), spec_.node_ca_pem};
      return dispatch();
    });
    say(done ? Object() : Object{{"failure", done.error().message}});
    // After a failure the line ends with this process, and so once its files are gone.
    if (done || asked_["archive"].boolean()) std::ignore = line_.end_body();
  }

 private:
  Result<> dispatch() {
    TRY_ASSIGN(const auto head, line_.read_request());
    TRY_ASSIGN(const std::string body, line_.read_body(mib));
    TRY_ASSIGN(asked_, parse_json(body));
    const std::string target = head ? head->target : "";
    if (target == "/wanted") return place_ ? send_wanted() : Result<>();
    if (target == "/remember") return place_ ? remember(asked_["key"].string()) : Result<>();
    if (target == "/refresh") return place_ ? refresh() : Result<>();
    TRY_ASSIGN(name_, parse_reference(asked_["name"].string()));
    if (target == "/find") return find();
    return place_ ? pull() : say_unshared();
  }

  [[nodiscard]] const ImageStore& store() const { return place_->store; }
  [[nodiscard]] const std::string& platform() const { return asked_["platform"].string(); }
  [[nodiscard]] std::string key() const { return sha256_hex(name_.full() + " " + platform()); }
  // Nothing follows the request, so this is the line's end.
  [[nodiscard]] bool is_withdrawn() const { return is_readable(line_.fd()); }

  void say(const Value& line) {
    if (status_ == 0) std::ignore = line_.write_head({.status = status_ = 200}, std::nullopt);
    if (status_ == 200) std::ignore = line_.write_piece(to_json(line) + "\n");
  }

  void report(const Value& line) {
    if (!asked_["archive"].boolean()) say(line);
  }

  Result<> say_unshared() {
    say(Object{{"unshared", place_.error().message}});
    return {};
  }

  [[nodiscard]] Result<Packet> ask_root(const std::string& question) const {
    TRY(send_packet(root_, "the job's supervisor", question));
    auto answer = receive_packet(root_);
    if (!answer) return fail("the runner has ended");
    if (!answer->text.starts_with('+')) return fail("{}", answer->text.substr(1));
    answer->text.erase(0, 1);
    return std::move(*answer);
  }

  [[nodiscard]] Client host_engine() const {
    const auto connect = [this]() -> Result<Fd> {
      TRY_ASSIGN(Packet answer, ask_root("connect"));
      return std::move(answer.attached);
    };
    return Client::through(connect, [this] { return is_withdrawn(); });
  }

  static Result<> save(const Client& from, const std::string& id, const BodySink& sink) {
    TRY_ASSIGN(auto saved, from.open({.target = "/images/" + id + "/get", .patience = 2h}));
    return pass_body(saved.stream, sink);
  }

  Result<> send_archive(const Client& from, const std::string& id) {
    return save(from, id, [&](std::string_view piece) -> Result<> {
      if (status_ == 0) TRY(line_.write_head({.status = status_ = 201}, std::nullopt));
      return line_.write_piece(piece);
    });
  }

  [[nodiscard]] Result<Value> grant(const Record& record) const {
    TRY(ask_root(std::string(trim("grant " + join(record.image.layer_ids(), " ")))));
    return Object{{"key", record.key}, {"image", encode_image(record.image)}};
  }

  Result<> send_image(Record record) {
    if (is_refresh_) {
      say(Object{{"images", Array(1, Object{{"key", record.key}})}});
      return {};
    }
    ::utimensat(AT_FDCWD, store().record(record.key).c_str(), nullptr, 0);
    record.image.name = name_.full();
    TRY_ASSIGN(const Value granted, grant(record));
    if (!asked_["archive"].boolean()) {
      say(Object{{"images", Array(1, granted)}});
      return {};
    }
    Puller puller(network_, program_, store(), place_->scratch / "saving");
    const StopCheck should_stop = [this] { return is_withdrawn(); };
    TRY_ASSIGN(const Client client, puller.start(record.image.layers, should_stop, &record.image));
    return send_archive(client, record.image.id);
  }

  // If all of it is there. Its layers are then held.
  std::optional<Record> whole(const std::string& key, const std::optional<Image>& image) {
    if (!image) return std::nullopt;
    auto locks = store().hold(image->layer_ids());
    if (!locks) return std::nullopt;
    held_ = std::move(*locks);
    return Record{key, *image};
  }

  enum class Among { all, public_images };

  Result<std::optional<Record>> stored_copy(Among among) {
    const auto fits = [&](const Image& image) { return among == Among::all || image.is_public; };
    TRY_ASSIGN(const auto named, store().read(key()));
    if (named && fits(*named)) return whole(key(), named);
    if (name_.digest.empty()) return std::nullopt;
    for (const auto& [key, image] : store().read_all()) {
      if (fits(image) && is_of_repository(image.name) && image.platform == platform() &&
          std::ranges::count(image.digests, name_.digest) > 0) {
        return whole(key, image);
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] bool is_of_repository(const std::string& name) const {
    return parse_reference(name).value_or(Reference()).repository() == name_.repository();
  }

  // An engine takes a layer that it has for one that a manifest names, and asks nobody. So it gets
  // only those that the job may have if the registry lets it read that manifest.
  [[nodiscard]] Array known_layers() const {
    Array layers;
    for (const auto& [key, image] : store().read_all()) {
      if (!image.is_public && !is_of_repository(image.name)) continue;
      std::copy(image.layers.begin(), std::ranges::find_if(image.layers, is_gone()),
                std::back_inserter(layers));
    }
    return layers;
  }

  [[nodiscard]] std::function<bool(const Value&)> is_gone() const {
    return
        [this](const Value& layer) { return !is_folder(store().layers() / layer["id"].string()); };
  }

  // The layers of the result are held.
  Result<Image> fetch(const std::function<Result<>(const Client&)>& give_to) {
    // A little before the job would be stopped for filling the disk, which would not name the
    // image.
    const DiskRoom room = room_of(place_->scratch);
    const std::int64_t margin = room.reserve().bytes / 4;
    const std::int64_t floor = std::min(room.reserve().bytes + margin, room.free.bytes - margin);
    bool is_full = false;
    const StopCheck should_stop = [&] {
      is_full = is_full || room_of(place_->scratch).free.bytes < floor;
      return is_full || is_withdrawn();
    };
    const Array known = known_layers();
    Puller puller(network_, program_, store(), place_->scratch / "engine");
    auto image = puller.start(known, should_stop).and_then(give_to).and_then([&] {
      return puller.finish();
    });
    if (image) {
      TRY_ASSIGN(held_, store().hold(image->layer_ids()));
      image->name = name_.full();
      return image;
    }
    const std::string& cause = image.error().message;
    if (is_full || contains(to_lower(cause), "no space left")) {
      return fail(
          "No space left on device for the node's images. Free some: `gpu-runner gc` shows what "
          "the "
          "runner stores, and node.image_budget limits its images");
    }
    if (std::ranges::any_of(known, is_gone())) return fail("a layer {}", evicted_mark);
    if (contains(cause, "engine does not answer")) return fail("{}", interrupted);
    return image;
  }

  // One job at a time fetches for a key, and the others then find its record.
  Result<> with_turn(const std::string& key, const std::function<Result<bool>()>& try_stored,
                     const std::function<Result<Image>()>& obtain) {
    const fs::path lock = store().record(key + ".lock");
    const auto version = [&] { return read_file(store().record(key)).value_or(""); };
    const std::string before = version();
    TRY_ASSIGN(bool is_served, try_stored());
    if (is_served) return {};
    if (asked_["ahead"].boolean()) say(Object{{"status", ""}, {"fetching", true}});
    TRY_ASSIGN(auto turn, try_lock_file(lock));
    const bool waits = !turn;
    if (waits) report(Object{{"status", "Waiting for another job that is fetching this image"}});
    while (!turn) {
      if (is_withdrawn()) return fail("the request was withdrawn");
      std::this_thread::sleep_for(20ms);
      TRY_ASSIGN(turn, try_lock_file(lock));
    }
    if (waits || version() != before) {
      TRY_ASSIGN(is_served, try_stored());
    }
    if (is_served) return {};
    auto image = obtain();
    const auto written = image.and_then([&](const Image& made) {
      return is_refresh_ ? store().write_unused(key, made) : store().write(key, made);
    });
    ::unlink(lock.c_str());
    turn.reset();
    TRY(written);
    // It must not push out an image that was used later.
    if (is_refresh_) held_.clear();
    TRY(ask_root("trim"));
    return send_image({key, std::move(*image)});
  }

  Result<> pull() {
    const std::string login =
        has_credentials(asked_["login"].string()) ? asked_["login"].string() : "";
    // There a job may be serving what it made itself, with its secrets or from a fork's code.
    const bool may_be_public = !is_on_loopback(name_) || spec_.identity.store_level() == "branch";
    std::optional<Record> copy;
    const auto try_stored = [&]() -> Result<bool> {
      TRY_ASSIGN(copy, stored_copy(Among::all));
      if (!copy || !is_current(copy->image, name_, login, spec_.node_ca_pem)) return false;
      if (login.empty() && may_be_public && !std::exchange(copy->image.is_public, true)) {
        TRY(store().write(copy->key, copy->image));
      }
      report(Object{{"status", "Digest: " + (name_.digest.empty() ? copy->image.digests.front()
                                                                  : name_.digest)}});
      report(Object{{"status", "Status: Image is up to date for " + name_.short_name()}});
      TRY(send_image(*copy));
      return true;
    };
    const auto obtain = [&]() -> Result<Image> {
      TRY_ASSIGN(Image image, fetch([&](const Client& client) {
                   return container::pull_image(client, {name_.full(), platform(), login},
                                                [&](const Value& line) { report(line); });
                 }));
      image.platform = platform();
      // Credentials are often sent for images that need none.
      image.is_public =
          (copy && copy->image.is_public && copy->image.id == image.id) ||
          (may_be_public && (login.empty() || is_current(image, name_, "", spec_.node_ca_pem)));
      return image;
    };
    return with_turn(key(), try_stored, obtain);
  }

  // Without a login. The engine, whose requests count against a rate limit, starts only once the
  // registry has named another image.
  Result<> refresh() {
    const std::string record = asked_["key"].string();
    TRY_ASSIGN(const auto image, is_hash(record) ? store().read(record) : std::nullopt);
    if (!image || !image->is_public) return {};
    TRY_ASSIGN(name_, parse_reference(image->name));
    asked_ = Object{{"platform", image->platform}};
    is_refresh_ = true;
    // The copy of an image of the operator's has another key.
    if (!name_.digest.empty() || key() != record) return {};
    TRY_ASSIGN(const bool is_old, has_moved(*image, name_, spec_.node_ca_pem));
    return is_old ? pull() : Result<>();
  }

  [[nodiscard]] bool is_visible(const Reference& name, std::string_view also) const {
    const std::string origin =
        ask_root("origin " + sha256_hex(name.full())).value_or(Packet()).text;
    return !name.full().starts_with(old_builds) && (origin == from_operator || origin == also);
  }

  // Null if the host's engine has none that is the operator's or of that origin.
  [[nodiscard]] Value hosts_image(const Reference& name, std::string_view origin) const {
    const Call call{.target = "/images/" + name.full() + "/json", .patience = 30s};
    const Value image = host_engine().call(call).value_or(Value());
    // The engine also answers to a name that looks like an id, and a digest gives only what one of
    // the image's tags would.
    const auto gives = [&](const std::string& text) {
      const Reference tag = parse_reference(text).value_or(Reference());
      return tag.repository() == name.repository() && (name.tag.empty() || tag.tag == name.tag) &&
             is_visible(tag, origin);
    };
    const bool fits = platform().empty() || contains(platform(), image["Architecture"].string());
    return fits && std::ranges::any_of(image["RepoTags"].strings(), gives) ? image : Value();
  }

  Result<> send_hosts(const Value& found) {
    const std::string& id = found["Id"].string();
    if (!place_)
      return asked_["archive"].boolean() ? send_archive(host_engine(), id) : say_unshared();
    const std::string key = sha256_hex(id);
    std::vector<std::string> digests;
    for (const auto& name : found["RepoDigests"].strings()) {
      if (is_of_repository(name)) digests.push_back(name.substr(name.find('@') + 1));
    }
    const auto try_stored = [&]() -> Result<bool> {
      TRY_ASSIGN(const auto image, store().read(key));
      auto copy = whole(key, image);
      if (!copy) return false;
      copy->image.digests = digests;
      TRY(send_image(*copy));
      return true;
    };
    const auto obtain = [&]() -> Result<Image> {
      report(Object{{"status", "Copying the image from the host's engine, once for all jobs"}});
      TRY_ASSIGN(Image image, fetch([&](const Client& client) {
                   const container::Upload archive = [&](const BodySink& sink) {
                     return save(host_engine(), id, [&](std::string_view piece) {
                       return client.should_stop() ? fail("the copy was stopped") : sink(piece);
                     });
                   };
                   return load_image(client, archive).map([](const std::string&) {});
                 }));
      image.is_public = true;
      image.digests = digests;
      return image;
    };
    return with_turn(key, try_stored, obtain);
  }

  Result<> find() {
    // Podman keeps what was built on the node under this name.
    const auto local = parse_reference("localhost/" + name_.short_name());
    Value found = hosts_image(name_, from_operator);
    if (found.is_null() && local) found = hosts_image(*local, from_operator);
    if (found.is_null() && asked_["copies"].boolean()) {
      TRY_ASSIGN(const auto copy, place_ ? stored_copy(Among::public_images) : std::nullopt);
      if (copy) return send_image(*copy);
      found = hosts_image(name_, from_public_pull);
    }
    return found.is_null() ? Result<>() : send_hosts(found);
  }

  [[nodiscard]] fs::path wanted_list() const {
    return store().folder() / "wanted" /
           sha256_hex(spec_.identity.repository_key + spec_.identity.store_level());
  }

  [[nodiscard]] std::vector<std::string> wanted_keys() const {
    return split(read_file(wanted_list()).value_or(""), '\n');
  }

  [[nodiscard]] Result<> remember(const std::string& key) const {
    if (!is_hash(key)) return {};
    auto keys = wanted_keys();
    std::erase(keys, key);
    keys.insert(keys.begin(), key);
    keys.resize(std::min(keys.size(), most_wanted));
    return replace_file(wanted_list(), join(keys, "\n"));
  }

  Result<> send_wanted() {
    Array images;
    for (const auto& key : wanted_keys()) {
      const auto image = store().read(key).value_or(std::nullopt);
      if (!image || !image->is_public) continue;
      if (const auto granted = grant({key, *image})) images.push_back(*granted);
    }
    say(Object{{"images", images}});
    return {};
  }

  const HostSpec& spec_;
  const Program& program_;
  const Result<MountedStore>& place_;
  HttpStream line_;
  const Fd& root_;
  // For the engine that pulls.
  NodeNetwork network_;
  Value asked_;
  Reference name_;
  bool is_refresh_ = false;
  int status_ = 0;
  std::vector<Fd> held_;
};

}  // namespace

void answer_request(const HostSpec& spec, const Program& program, const Result<MountedStore>& place,
                    Fd line, const Fd& root) {
  Request(spec, program, place, std::move(line), root).answer();
}

}  // namespace gpu_runner::engine
