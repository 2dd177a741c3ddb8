#include "daemon/app/service/handover.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <utility>
#include <vector>

#include "daemon/loop/async.hpp"
#include "protocol/value/json.hpp"
#include "support/process.hpp"
#include "support/text.hpp"

namespace gpu_runner::service {
namespace {

// Holds the descriptor of a memory file, as the settings may have secrets.
constexpr const char* variable = "GPU_RUNNER_HANDOVER";

Value encode(const SettingsText& settings) {
  return Object{{"file", settings.file.string()}, {"text", settings.text}};
}

SettingsText decode_settings(const Value& encoded) {
  return {encoded["file"].string(), encoded["text"].string()};
}

Value encode(const ReloadState& carried) {
  return Object{{"lock", carried.lock.get()},
                {"listener", carried.listener.get()},
                {"client", carried.client.get()},
                {"state_folder", carried.state_folder.string()},
                {"machine", carried.machine.string()},
                {"ca_file", carried.ca_file},
                {"settings", encode(carried.settings)},
                {"fallback", carried.fallback ? encode(*carried.fallback) : Value()},
                {"refusal", carried.refusal}};
}

Fd inherit(const Value& number) {
  const auto descriptor = static_cast<int>(number.integer());
  return descriptor > STDERR_FILENO && ::fcntl(descriptor, F_SETFD, FD_CLOEXEC) == 0
             ? Fd(descriptor)
             : Fd();
}

// As they were when the process began, whatever the settings have changed since.
Result<std::vector<std::string>> original_words(const char* file) {
  TRY_ASSIGN(const std::string text, read_file(file));
  std::vector<std::string> words;
  for (std::size_t start = 0; start < text.size(); start += words.back().size() + 1) {
    words.emplace_back(text.c_str() + start);
  }
  return words;
}

Result<> execute(const ReloadState& carried) {
  const Fd file(::memfd_create("handover", MFD_CLOEXEC));
  if (!file) return fail_errno("cannot make a memory file");
  TRY(write_all(file.get(), to_json(encode(carried))));
  ::lseek(file.get(), 0, SEEK_SET);

  TRY_ASSIGN(auto arguments, original_words("/proc/self/cmdline"));
  TRY_ASSIGN(auto environment, original_words("/proc/self/environ"));
  const std::string assignment = fmt::format("{}=", variable);
  std::erase_if(environment, [&](const std::string& each) { return each.starts_with(assignment); });
  environment.push_back(assignment + std::to_string(file.get()));

  // Asio's sockets would stay open.
  ::close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
  for (const Fd* kept : {&file, &carried.lock, &carried.listener, &carried.client}) {
    ::fcntl(kept->get(), F_SETFD, 0);
  }
  // This very build, also after an upgrade has replaced the file, so this state needs no version.
  ::execve("/proc/self/exe", pointers_to(arguments).data(), pointers_to(environment).data());
  return fail_errno("cannot execute the daemon anew");
}

// The pause leaves an agent's exit status to the job that has adopted it.
Task<> reap(Fd child) {
  co_await wait_readable(child.get());
  co_await sleep_for(std::chrono::seconds(1));
  siginfo_t ignored{};
  ::waitid(P_PIDFD, static_cast<id_t>(child.get()), &ignored, WEXITED | WNOHANG);
}

}  // namespace

Failure execute_successor(const ReloadState& carried) {
  return Failure(execute(carried).error());
}

bool is_successor() {
  return !environment_variable(variable).empty();
}

Result<ReloadState> take_reload_state() {
  ::prctl(PR_SET_NAME, "gpu-runner");
  const Fd file = inherit(environment_variable(variable));
  ::unsetenv(variable);
  if (!file) return bad_input("{} is for the daemon's own use; unset it", variable);
  TRY_ASSIGN(const std::string text, read_all(file.get(), 16 * mib));
  TRY_ASSIGN(const Value encoded, parse_json(text));
  ReloadState carried{.lock = inherit(encoded["lock"]),
                      .listener = inherit(encoded["listener"]),
                      .client = inherit(encoded["client"]),
                      .state_folder = encoded["state_folder"].string(),
                      .machine = encoded["machine"].string(),
                      .ca_file = encoded["ca_file"].string(),
                      .settings = decode_settings(encoded["settings"]),
                      .refusal = encoded["refusal"].string()};
  if (!encoded["fallback"].is_null()) carried.fallback = decode_settings(encoded["fallback"]);
  return carried;
}

void reap_inherited_children(const Executor& executor) {
  const std::string children = read_file("/proc/thread-self/children").value_or("");
  for (const auto& word : split(children, ' ')) {
    const auto id = parse_integer(word);
    Fd child = id ? open_process(static_cast<pid_t>(*id)) : Fd();
    if (child) spawn(executor, "reaping a child", reap(std::move(child)));
  }
}

}  // namespace gpu_runner::service
