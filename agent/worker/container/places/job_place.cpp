#include "agent/worker/container/places/job_place.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "agent/worker/ccache/ccache.hpp"
#include "agent/worker/container/api/exec.hpp"
#include "agent/worker/container/api/lifetime.hpp"
#include "agent/worker/container/options/values.hpp"
#include "agent/worker/container/places/layout.hpp"
#include "agent/worker/container/places/programs.hpp"
#include "agent/worker/job/interactive.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner::container {
namespace {

// A program in the job's container that a person talks to.

using namespace std::chrono_literals;

// The stream's number, three zeros, and the length with its highest byte first.
constexpr std::size_t header_size = 8;

class InteractiveExec final : public Interactive {
 public:
  InteractiveExec(fs::path socket, std::string id, HttpStream stream, std::optional<Window> window)
      : socket_(std::move(socket)),
        id_(std::move(id)),
        stream_(std::move(stream)),
        framed_(!window),
        unread_(stream_.take_unread()) {
    stop_blocking(stream_.fd());
    if (window) resize(*window);
  }

  void write(std::string_view bytes, const StopCheck& should_stop) override {
    write_patiently(stream_.fd(), bytes, should_stop);
  }

  void close_input() override { ::shutdown(stream_.fd(), SHUT_WR); }

  void resize(Window window) override {
    std::ignore = Client::brief(socket_).post(
        fmt::format("/exec/{}/resize?h={}&w={}", id_, window.rows, window.columns));
  }

  std::optional<int> follow(const Sink& sink, const StopCheck& should_stop) override {
    std::array<char, 64 * kib> block;
    while (!should_stop()) {
      pass_on(sink);
      if (!is_readable(stream_.fd(), 100)) continue;
      const ssize_t count = ::read(stream_.fd(), block.data(), block.size());
      if (count > 0) {
        unread_.append(block.data(), static_cast<std::size_t>(count));
      } else if (count == 0 || errno != EAGAIN) {
        return status(should_stop);
      }
    }
    return std::nullopt;
  }

 private:
  // Unlike a step's output, this is passed on as it comes and not by the line.
  void pass_on(const Sink& sink) {
    if (!framed_ && !unread_.empty()) sink(Stream::output, std::exchange(unread_, {}));
    while (unread_.size() >= header_size) {
      std::size_t size = 0;
      for (const char byte : unread_.substr(4, 4)) {
        size = size << 8 | static_cast<unsigned char>(byte);
      }
      if (unread_.size() < header_size + size) return;
      sink(unread_[0] == 1 ? Stream::output : Stream::errors,
           std::string_view(unread_).substr(header_size, size));
      unread_.erase(0, header_size + size);
    }
  }

  // The engine may note the end a moment later.
  [[nodiscard]] std::optional<int> status(const StopCheck& should_stop) const {
    while (!should_stop()) {
      const auto state = Client::brief(socket_).get(fmt::format("/exec/{}/json", id_));
      if (!state) return EXIT_FAILURE;
      if (!(*state)["Running"].boolean()) return static_cast<int>((*state)["ExitCode"].integer());
      std::this_thread::sleep_for(50ms);
    }
    return std::nullopt;
  }

  fs::path socket_;
  std::string id_;
  HttpStream stream_;
  bool framed_;
  std::string unread_;
};

// As Place::converse(), for a command in the container's terms.
Result<std::unique_ptr<Interactive>> start_interactive_exec(const fs::path& socket,
                                                            const std::string& container,
                                                            const Command& command,
                                                            std::optional<Window> window) {
  const Client client = Client::brief(socket);
  const Object body{{"AttachStdin", true},
                    {"AttachStdout", true},
                    {"AttachStderr", true},
                    {"Tty", window.has_value()},
                    {"Cmd", command.arguments},
                    {"Env", assignments(command.environment)},
                    {"WorkingDir", command.folder.string()}};
  TRY_ASSIGN(const Value made, client.post(fmt::format("/containers/{}/exec", container), body));
  const std::string& id = made["Id"].string();
  const Call start{"POST",
                   fmt::format("/exec/{}/start", id),
                   Object{{"Detach", false}, {"Tty", window.has_value()}},
                   {{"Connection", "Upgrade"}, {"Upgrade", "tcp"}}};
  TRY_ASSIGN(Answer answer, client.open(start));
  return std::make_unique<InteractiveExec>(socket, id, std::move(answer.stream), window);
}

constexpr const char* default_path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

constexpr const char* survey = R"sh(
for name in sh bash ccache sccache distcc icecc buildcache; do echo "$name=$(command -v $name)"; done
has() { for file; do [ ! -e "$file" ] || return 0; done; return 1; }
if has /lib/ld-musl-*; then
  has /lib*/ld-linux* && ! has /etc/alpine-release || echo musl=yes
fi
)sh";

Environment read_assignments(const std::vector<std::string>& lines) {
  Environment all;
  for (const auto& line : lines) {
    auto [name, value] = values::cut(line, '=');
    all[name] = value.value_or("");
  }
  return all;
}

}  // namespace

JobPlace::JobPlace(const JobFacts& facts, Choice choice)
    : facts_(facts),
      layout_(Layout::Kind::job, facts),
      environment_(step_variables(facts)),
      prefers_bash_(choice == Choice::pool) {}

Result<> JobPlace::prepare(Request& request) const {
  TRY(equip_for_steps(facts_, request));
  layout_.mount_in(request);
  const Command waiting =
      layout_.translate({{"tail"}, request.environment, facts_.paths().workspace()});
  request.environment = waiting.environment;
  if (request.config["WorkingDir"].is_null()) {
    request.config.set("WorkingDir", waiting.folder.string());
  }
  request.config.set("Entrypoint", waiting.arguments);
  request.config.set("Cmd", Array{"-f", "/dev/null"});
  return {};
}

Result<> JobPlace::enter(const Client& client, const std::string& id) {
  TRY_ASSIGN(const Value details, inspect_container(client, id));
  TRY_ASSIGN(const ProgramOutput surveyed, ask_container(client, id, {"sh", "-c", survey}));
  if (surveyed.status != 0) return fail("cannot run sh: {}", trim(surveyed.out));
  Environment found = read_assignments(split(surveyed.out, '\n'));
  Environment own = read_assignments(details["Config"]["Env"].strings());

  const std::string path = own.emplace("PATH", default_path).first->second;
  TRY_ASSIGN(Environment cmake,
             ccache::set_up_in_container(facts_.host(), facts_.spec().ccache_storage,
                                         facts_.paths(), found));
  environment_.merge(cmake);
  // What the image and the workflow set stays.
  own.erase("PATH");
  std::erase_if(environment_, [&](const auto& variable) { return own.contains(variable.first); });
  environment_.emplace("PATH", path);
  environment_["CI"] = own["CI"];
  for (const auto* shell : {"sh", "bash"}) {
    if (!found[shell].empty()) programs_[{shell, search_path()}] = found[shell];
  }
  const std::string user = values::cut(details["Config"]["User"].string(), ':').first;
  runs_as_root_ = user.empty() || user == "0" || user == "root";
  prefers_bash_ = prefers_bash_ && !found["bash"].empty();
  uses_musl_ = found.contains("musl");
  for (const auto& network : details["NetworkSettings"]["Networks"].object()) {
    if (address_.empty()) address_ = network.second["IPAddress"].string();
  }
  id_ = id;
  return {};
}

StepPaths JobPlace::paths() const {
  return {facts_.paths().workspace(),
          [this](const fs::path& path) { return layout_.to_job(path); }};
}

Result<fs::path> JobPlace::find(std::string_view program, std::string_view search_path) {
  const std::lock_guard held(mutex_);
  const std::pair key{std::string(program), std::string(search_path)};
  if (const auto known = programs_.find(key); known != programs_.end()) return known->second;
  TRY_ASSIGN(const Client client, quick_client());
  TRY_ASSIGN(const ProgramOutput found, ask_container(client, id_,
                                                      {"sh", "-c", R"(PATH=$2 && command -v "$1")",
                                                       "sh", key.first, key.second}));
  if (found.status == 0) return programs_[key] = trim(found.out);
  return fail("{}: command not found. Use an image that has it, or choose another shell.", program);
}

Result<fs::path> JobPlace::adopt(const fs::path& program) {
  TRY_ASSIGN(const Client client, quick_client());
  fs::path visible = program;
  if (!layout_.to_container(program)) {
    visible = facts_.paths().work() / "_externals" / random_hex(4) / program.filename();
    TRY(make_folders(visible.parent_path()));
    if (std::error_code error; !fs::copy_file(program, visible, error)) {
      return fail("cannot copy {} for the container: {}", program.string(), error.message());
    }
  }
  const Command trial = layout_.translate({{"sh", "-c", R"("$0" --version)", visible}});
  TRY_ASSIGN(const ProgramOutput tried, ask_container(client, id_, trial.arguments));
  if (tried.status == 0) return visible;
  return fail("{} does not run in this image: {}", program.string(), trim(tried.out));
}

Result<int> JobPlace::run(const Command& command, const OutputSink& output,
                          const StopCheck& should_stop) {
  TRY(quick_client());
  return exec_step({facts_.engine_socket(), facts_.host().stop_grace}, {id_, runs_as_root_},
                   translate(command), output, should_stop);
}

Result<std::unique_ptr<Interactive>> JobPlace::start_interactive(const Command& command,
                                                                 std::optional<Window> window) {
  TRY(quick_client());
  return start_interactive_exec(facts_.engine_socket(), id_, translate(command), window);
}

// If this fails, they end with the container.
void JobPlace::kill_marked(const std::string& mark) {
  std::ignore = stop_processes(facts_.engine_socket(), {id_, runs_as_root_, mark}, {});
}

Command JobPlace::translate(const Command& command) const {
  Command inside = layout_.translate(command);
  // Wherever the settings put the sandbox's tool cache, a container has the repository's.
  inside.environment["RUNNER_TOOL_CACHE"] =
      layout_.to_container(facts_.paths().tool_cache()).value_or("");
  return inside;
}

Result<Client> JobPlace::quick_client() const {
  if (id_.empty()) return fail("The job's container has not started, so the step cannot run.");
  return Client::brief(facts_.engine_socket());
}

}  // namespace gpu_runner::container
