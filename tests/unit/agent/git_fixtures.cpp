#include "tests/unit/agent/git_fixtures.hpp"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <array>

#include "agent/common/mirrors/entry.hpp"
#include "agent/common/system/fork.hpp"
#include "agent/git/program.hpp"
#include "agent/services/mirrors/delivery.hpp"
#include "agent/services/mirrors/fill.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner::git_fixtures {
namespace {

std::string run_script(const fs::path& folder, const std::string& script) {
  must(make_folders(folder));
  const Command command{.arguments = {"bash", "-euo", "pipefail", "-c", script},
                        .environment = {{"PATH", environment_variable("PATH")},
                                        {"HOME", "/nonexistent"},
                                        {"LC_ALL", "C"},
                                        {"GIT_CONFIG_NOSYSTEM", "1"},
                                        {"GIT_TERMINAL_PROMPT", "0"},
                                        {"GIT_AUTHOR_NAME", "Test"},
                                        {"GIT_AUTHOR_EMAIL", "test@example.invalid"},
                                        {"GIT_COMMITTER_NAME", "Test"},
                                        {"GIT_COMMITTER_EMAIL", "test@example.invalid"}},
                        .folder = folder};
  const ProgramOutput output = must(run_program(command, std::chrono::seconds(120)));
  if (output.status != 0) throw std::runtime_error(script + "\nfailed: " + output.err);
  return output.out;
}

bool receive_more(const Fd& client, std::string& text) {
  std::array<char, 4096> block;
  const ssize_t count = ::recv(client.get(), block.data(), block.size(), 0);
  if (count > 0) text.append(block.data(), count);
  return count > 0;
}

Reply upload_pack(const fs::path& repository, const Request& request) {
  const bool version_2 = request.header("git-protocol") == "version=2";
  const std::string command =
      fmt::format("GIT_PROTOCOL=version={} git upload-pack --stateless-rpc", version_2 ? 2 : 0);
  if (request.body.empty()) {
    return {.body = (version_2 ? "" : "001e# service=git-upload-pack\n0000") +
                    run_script(repository, command + " --advertise-refs ."),
            .headers = "Content-Type: application/x-git-upload-pack-advertisement\r\n"};
  }
  const TempFolder folder = must(TempFolder::make());
  must(write_file(folder.path() / "in", request.body));
  return {.body = run_script(repository, fmt::format("gzip -dcf {}/in | {} . || true",
                                                     folder.path().string(), command)),
          .headers = "Content-Type: application/x-git-upload-pack-result\r\n"};
}

}  // namespace

std::string sh(const fs::path& folder, const std::string& script) {
  return std::string(trim(run_script(folder, script)));
}

std::string fingerprint(const fs::path& folder) {
  return sh(folder,
            "find . -printf '%p %y %m %n %T@ %C@\\n' | sort; "
            "find . -type f -exec cksum {} + | sort");
}

void make_sample_repository(const fs::path& folder) {
  sh(folder, R"(
    commit() { echo "$1" > "$1.txt"; git add -A; git commit -qm "$1"; }
    git init -qb main
    mkdir -p src/deep
    echo code > src/deep/code.c
    printf '#!/bin/sh\n' > run.sh
    chmod +x run.sh
    ln -s src/deep link
    printf '*.bat text eol=crlf\nprivate.txt export-ignore\n' > .gitattributes
    printf 'one\ntwo\n' | tee .early.bat > late.bat
    echo '*.o' > .gitignore
    commit private
    git branch main-old
    git tag feature
    commit second
    git tag -am 'First release' v1
    git checkout -qb topic/a
    commit topic
    git checkout -q main
    commit third
    git tag v1.1
    git merge -q --no-edit topic/a
    git checkout -qb feature main
    commit feature
    git checkout -q --detach main
    commit pull
    git update-ref refs/pull/7/merge HEAD
    git checkout -q main)");
}

std::string Request::header(const std::string& name) const {
  for (const auto& line : split(head, '\n')) {
    if (to_lower(line).starts_with(name + ':')) {
      return std::string(trim(line.substr(name.size() + 1)));
    }
  }
  return "";
}

LoopbackServer::LoopbackServer(Handler handler)
    : handler_(std::move(handler)), listener_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (::bind(listener_.get(), generic, size) != 0 || ::listen(listener_.get(), 16) != 0 ||
      ::getsockname(listener_.get(), generic, &size) != 0) {
    throw std::runtime_error("cannot listen on loopback");
  }
  url_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
  thread_ = std::thread([this] {
    while (const Fd client{::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
      serve(client);
    }
  });
}

LoopbackServer::~LoopbackServer() {
  ::shutdown(listener_.get(), SHUT_RDWR);
  thread_.join();
}

std::vector<Request> LoopbackServer::requests() const {
  const std::lock_guard lock(mutex_);
  return requests_;
}

void LoopbackServer::serve(const Fd& client) {
  std::string text;
  while (!contains(text, "\r\n\r\n")) {
    if (!receive_more(client, text)) return;
  }
  const auto head_size = text.find("\r\n\r\n") + 4;
  Request request{split(text, ' ').at(1), text.substr(0, head_size), text.substr(head_size)};
  const auto size = parse_integer(request.header("content-length")).value_or(0);
  while (std::cmp_less(request.body.size(), size)) {
    if (!receive_more(client, request.body)) return;
  }
  {
    const std::lock_guard lock(mutex_);
    requests_.push_back(request);
  }
  const Reply reply = handler_(request);
  text = fmt::format("HTTP/1.1 {} -\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n{}",
                     reply.status, reply.body.size(), reply.headers, reply.body);
  ::send(client.get(), text.data(), text.size(), MSG_NOSIGNAL);
}

Reply serve_git(const fs::path& root, const std::string& token, const Request& request) {
  const std::string expected = "basic " + to_base64("x-access-token:" + token);
  if (!token.empty() && request.header("authorization") != expected) {
    return {.status = 401, .headers = "WWW-Authenticate: Basic realm=\"git\"\r\n"};
  }
  const auto parts = split(request.target, '/');
  const fs::path repository = root / parts.at(1) / parts.at(2);
  return is_folder(repository) ? upload_pack(repository, request) : Reply{.status = 404};
}

Result<StoreItem> PlainStore::fetch(const StoreRequest& request, const Progress& progress,
                                    const StopCheck& /*should_stop*/) {
  const EntryPaths paths = entry_paths(state_, request.kind, request.url);
  TRY(make_folders(paths.folder));
  TRY_ASSIGN(const Fd lock, lock_file(paths.lock));
  TRY_ASSIGN(const Fd shown, make_memory_file());
  TRY_ASSIGN(Value details, fill_entry({.request = request,
                                        .entry = paths.folder,
                                        .progress = progress,
                                        .shown_refs = shown.get()}));
  if (request.delivery) {
    TRY(deliver(paths.folder, request, *request.delivery, details.object(), shown.get()));
  }
  return StoreItem{paths.folder, std::move(details)};
}

}  // namespace gpu_runner::git_fixtures
