#include "agent/worker/engine/builds.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <unistd.h>

#include "agent/common/engine/reference.hpp"
#include "agent/common/system/proxy_variables.hpp"
#include "agent/worker/engine/build_cache.hpp"
#include "agent/worker/engine/build_client.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner::engine {
namespace {

// A build's context on its way to the engine. What has to be read to find the Dockerfile waits in a
// file.
class Context {
 public:
  Context(HttpStream& client, Fd spool) : client_(client), spool_(std::move(spool)) {}

  // Empty if there is none.
  std::string read_file(const fs::path& name) {
    const std::unique_ptr<archive, int (*)(archive*)> tar(archive_read_new(), archive_read_free);
    archive_read_support_format_tar(tar.get());
    archive_read_support_filter_gzip(tar.get());
    if (archive_read_open(tar.get(), this, nullptr, receive, nullptr) != ARCHIVE_OK) return {};
    archive_entry* entry = nullptr;
    for (int status = 0; (status = archive_read_next_header(tar.get(), &entry)) == ARCHIVE_OK ||
                         status == ARCHIVE_WARN;) {
      const char* path = archive_entry_pathname(entry);
      if (path == nullptr || fs::path(path).lexically_normal() != name.lexically_normal()) continue;
      std::string text(mib, '\0');
      text.resize(std::max<la_ssize_t>(archive_read_data(tar.get(), text.data(), text.size()), 0));
      return text;
    }
    return {};
  }

  Result<> send(const BodySink& sink) {
    TRY(spooled_);
    std::string block(128 * kib, '\0');
    ::lseek(spool_.get(), 0, SEEK_SET);
    while (const ssize_t count = ::read(spool_.get(), block.data(), block.size())) {
      if (count < 0) return fail_errno("cannot read the build's context");
      TRY(sink({block.data(), static_cast<std::size_t>(count)}));
    }
    spool_.reset();
    for (;;) {
      TRY_ASSIGN(const std::string_view piece, client_.read_piece());
      if (piece.empty()) return {};
      TRY(sink(piece));
    }
  }

 private:
  static la_ssize_t receive(archive* /*tar*/, void* self, const void** data) {
    auto& context = *static_cast<Context*>(self);
    const auto piece = context.client_.read_piece();
    context.spooled_ = piece ? write_all(context.spool_.get(), *piece) : Failure(piece.error());
    if (!context.spooled_) return -1;
    *data = piece->data();
    return std::ssize(*piece);
  }

  HttpStream& client_;
  Fd spool_;
  Result<> spooled_;
};

Value json_of(std::string_view text) {
  return parse_json(text, KeyCase::exact).value_or(Value());
}

void add_proxy_arguments(Exchange& exchange, const Environment& proxy) {
  const Value given = json_of(exchange.parameter("buildargs"));
  Environment arguments;
  for (const auto& [name, value] : given.object()) {
    // One without a value leaves the Dockerfile's default.
    if (value.is_string()) arguments[name] = value.string();
  }
  add_proxy_variables(arguments, proxy);
  Object all(KeyCase::exact);
  for (const auto& [name, value] : arguments) {
    all.set(name, value);
  }
  exchange.set_parameter("buildargs", to_json(all));
}

BuildOrder order_of(const Exchange& exchange, Context& context, Kind kind) {
  std::string file = exchange.parameter("dockerfile");
  // Podman's client sends a list.
  if (const auto files = json_of(file).strings(); !files.empty()) file = files.front();
  Recipe recipe{.dockerfile = context.read_file(file.empty() ? "Dockerfile" : file),
                .target = exchange.parameter("target"),
                .platform = exchange.parameter("platform")};
  if (kind == Kind::docker) recipe.stages = Recipe::Stages::all_up_to_target;
  const Value arguments = json_of(exchange.parameter("buildargs"));
  for (const auto& [name, value] : arguments.object()) {
    if (value.is_string()) recipe.arguments[name] = value.string();
  }
  const std::string logins = exchange.header("X-Registry-Config");
  return {{recipe},
          json_of(from_base64(replace_all(replace_all(logins, "-", "+"), "_", "/")).value_or(""))};
}

// As the header X-Registry-Auth has it.
std::string login_for(const Reference& name, const Value& logins) {
  for (const auto& [address, login] : logins.object()) {
    if (registry_domain(address) == name.domain) return to_base64(to_json(login));
  }
  return {};
}

void mark_cache() {
  std::ignore = write_file(JobEngine::data().parent_path() / cache_marker, "");
}

}  // namespace

// A job that has built before will do so again, maybe while Docker cannot be restarted.
void Builds::prepare() {
  if (!engine_.shares()) return;
  is_cache_settled_ = take_build_cache(engine_, CacheChoice::same_job);
  if (is_cache_settled_) mark_cache();
}

Result<> Builds::build(Exchange& exchange) {
  const bool is_build = exchange.path().ends_with("/build");
  if (is_build) add_proxy_arguments(exchange, engine_.proxy());
  std::optional<Context> context;
  Exchange::Upload upload;
  if (is_build && exchange.parameter("remote").empty()) {
    const fs::path folder =
        engine_.is_own() ? JobEngine::data().parent_path() : engine_.spec().job_folder;
    TRY_ASSIGN(Fd spool, open_file(folder, O_TMPFILE | O_RDWR));
    context.emplace(exchange.client(), std::move(spool));
    upload = [&](const BodySink& sink) { return context->send(sink); };
    TRY(get_ready(order_of(exchange, *context, engine_.kind())));
  } else if (engine_.is_own()) {
    TRY(get_ready(look_at_client(engine_, exchange.client().fd())));
  }
  TRY_ASSIGN(const auto use, engine_.use());
  return exchange.forward(engine_.socket(), upload);
}

Result<> Builds::get_ready(const BuildOrder& order) {
  // The connections of one build come at once, and each would keep Docker from being restarted.
  const std::lock_guard held(mutex_);
  std::vector<WantedImage> wanted;
  for (const Recipe& recipe : order.recipes) {
    for (const auto& [name, platform] : base_images(recipe)) {
      const auto reference = parse_reference(name);
      if (!reference || (engine_.is_own() && images_.has(name))) continue;
      if (const auto allowed = images_.check_allowed(name); !allowed) {
        std::ignore = write_all(order.errors.get(), allowed.error().message + "\n");
        return allowed;
      }
      if (!engine_.is_own() || !provided_.emplace(name, platform).second) continue;
      if (images_.look_up(name).value_or(false)) continue;
      wanted.push_back({name, platform, login_for(*reference, order.logins)});
    }
  }
  // The build pulls these all the same, and finds their layers there.
  if (!wanted.empty()) images_.provide_layers(wanted);
  if (engine_.shares() && !std::exchange(is_cache_settled_, true)) {
    std::ignore = take_build_cache(engine_, CacheChoice::any_job);
    mark_cache();
  }
  return {};
}

}  // namespace gpu_runner::engine
