#include "agent/services/mirrors/remote_file.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "agent/common/system/user.hpp"
#include "agent/git/library.hpp"
#include "agent/git/single_commit.hpp"
#include "protocol/http/node_network.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"

namespace gpu_runner {
namespace {

constexpr std::size_t longest_message = 32 * mib;

Result<Value> read_message(int descriptor) {
  TRY_ASSIGN(const std::string text, read_all(descriptor, longest_message));
  return parse_json(text);
}

Result<RemoteFile> read_as_asked() {
  TRY_ASSIGN(const Value asked, read_message(STDIN_FILENO));
  const auto user = static_cast<uid_t>(asked["user"].integer());
  // The user may be unable to read the operator's file.
  const std::string more = read_file(environment_variable("SSL_CERT_FILE")).value_or("");
  TRY(become({user, user}));
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  return read_remote_file({.url = asked["url"].string(),
                           .ref = asked["ref"].string(),
                           .path = asked["path"].string(),
                           .token = asked["token"].string(),
                           .ca_pem = asked["ca_pem"].string() + more});
}

}  // namespace

Result<RemoteFile> read_remote_file_as(uid_t user, const RemoteFileRequest& request) {
  if (user == ::geteuid()) return read_remote_file(request);
  const Fd input(::memfd_create("request", MFD_CLOEXEC));
  if (!input) return fail_errno("cannot fetch {}", request.url);
  TRY(write_all(input.get(), to_json(Object{{"user", user},
                                            {"url", request.url},
                                            {"ref", request.ref},
                                            {"path", request.path},
                                            {"token", request.token},
                                            {"ca_pem", request.ca_pem + node_network().ca_pem}})));
  ::lseek(input.get(), 0, SEEK_SET);
  Command command{
      {"/proc/self/exe", std::string(remote_file_command)}, networked_environment(), "/"};
  // Root's may be closed to others.
  command.environment.erase("TMPDIR");
  TRY_ASSIGN(Pipe output, make_pipe());
  TRY_ASSIGN(Process reader, Process::start(command, {input.get(), output.write.get(), -1}));
  output.write.reset();
  const auto answer = read_message(output.read.get());
  if (!answer) return fail("the process that fetched {} gave no answer", request.url);
  reader.wait();
  if ((*answer)["error"].is_string()) return fail("{}", (*answer)["error"].string());
  return RemoteFile{from_base64((*answer)["text"].string()).value_or(""),
                    (*answer)["commit"].string()};
}

int remote_file_main() {
  const auto file = read_as_asked();
  const Object answer = file ? Object{{"text", to_base64(file->text)}, {"commit", file->commit}}
                             : Object{{"error", file.error().message}};
  return write_all(STDOUT_FILENO, to_json(answer)) ? EXIT_SUCCESS : EXIT_FAILURE;
}

Result<RemoteFile> read_remote_file(const RemoteFileRequest& request) {
  const git::RemoteAccess access{request.url, request.token, request.ca_pem};
  TRY_ASSIGN(const git::RemoteCommit found, git::resolve_remote_ref(access, request.ref));
  TRY_ASSIGN(const TempFolder folder, TempFolder::make());
  TRY(git::fetch_single_commit(access, found, folder.path()));
  TRY_ASSIGN(const git::Repository repository, git::open_repository(folder.path()));
  auto text = git::read_blob(repository, found.commit, request.path);
  if (!text) return fail("{}@{}: {}", request.url, request.ref, text.error().message);
  return RemoteFile{.text = std::move(*text), .commit = found.commit};
}

}  // namespace gpu_runner
