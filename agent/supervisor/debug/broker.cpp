#include "agent/supervisor/debug/broker.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "agent/common/debug/keys.hpp"
#include "agent/common/debug/messages.hpp"
#include "agent/common/system/connections.hpp"
#include "agent/common/system/envelope.hpp"
#include "agent/contract/notices.hpp"
#include "agent/contract/parked.hpp"
#include "agent/supervisor/debug/port.hpp"
#include "agent/supervisor/debug/tunnel.hpp"
#include "protocol/value/json.hpp"
#include "support/sockets.hpp"

namespace gpu_runner::debug {
namespace {

Result<Fd> take_slot(const HostSpec& spec) {
  const fs::path folder = spec.state_folder / "debug";
  TRY(make_folders(folder, 0700));
  for (int slot = 0; slot < spec.debug.max_sessions; ++slot) {
    TRY_ASSIGN(auto lock, try_lock_file(folder / fmt::format("session-{}.lock", slot)));
    if (lock) return std::move(*lock);
  }
  return fail("this node allows {} at once (debug.max_sessions); try again later",
              spec.debug.max_sessions);
}

Result<> send_keys(const DebugSettings& spec, const Value& request, const Fd& worker) {
  FoundKeys found;
  for (const auto& file : spec.given_keys) {
    add_key_file(found, file);
  }
  if (!spec.authorized_keys.empty() && !request["actor_only"].boolean()) {
    add_key_file(found, spec.authorized_keys);
  }
  for (const auto& problem : found.problems) {
    TRY(send_message(worker, {{"problem", problem}}));
  }
  for (const auto& key : found.keys) {
    TRY(send_message(worker, {{"key", key.line}, {"owner", key.owner}}));
  }
  if (!found.keys.empty() || request["has_keys"].boolean()) return {};
  return fail(
      "nobody's SSH key is known. Add a key to your account on the forge, have the operator add it "
      "to debug.authorized_keys, or give `run` --debug-key FILE.pub");
}

// Waits a moment for its word. False once it has closed its socket.
bool listen_to(const Fd& worker, const fs::path& job_folder) {
  if (!is_readable(worker.get(), 250)) return true;
  const auto word = receive_message(worker);
  if (word && word->body["would_park"].boolean()) {
    std::ignore = write_file(would_park_file(job_folder), "", 0600);
  } else {
    ::unlink(would_park_file(job_folder).c_str());
  }
  return word.has_value();
}

// Until the worker closes its socket.
Result<> keep_informed(const HostSpec& spec, const Fd& worker, Tunnel* tunnel) {
  std::string last;
  do {
    const std::string news = tunnel != nullptr ? tunnel->tend() : "";
    if (!news.empty()) TRY(send_message(worker, {{"problem", news}}));
    const Object state{{"jobs_wait", do_jobs_wait(spec.state_folder)},
                       {"verdict", read_file(verdict_file(spec.job_folder)).value_or("")}};
    if (std::exchange(last, to_json(state)) != to_json(state)) TRY(send_message(worker, state));
  } while (listen_to(worker, spec.job_folder));
  return {};
}

Result<> serve_session(const HostSpec& spec, const Value& request, const Fd& worker) {
  TRY(send_keys(spec.debug, request, worker));
  TRY_ASSIGN(const Fd slot, take_slot(spec));
  TRY_ASSIGN(const Fd wish, open_file(verdict_file(spec.job_folder), O_WRONLY | O_CREAT));
  if (spec.debug.relay.empty()) {
    TRY_ASSIGN(Port port, open_port(spec.debug));
    TRY(send_message(worker, {{"port", port.number}, {"host", port.host}}, port.listener));
    port.listener.reset();
    return keep_informed(spec, worker, nullptr);
  }
  TRY_ASSIGN(LoopbackListener local, listen_on_loopback());
  Tunnel tunnel(spec.debug, spec.state_folder, local.port,
                [&] { return is_readable(worker.get()); });
  TRY(tunnel.open());
  TRY(send_message(worker,
                   {{"port", tunnel.port()}, {"host", "127.0.0.1"}, {"jump", tunnel.jump()}},
                   local.socket));
  local.socket.reset();
  return keep_informed(spec, worker, &tunnel);
}

// The worker packs the files, with the job's rights. Root only stores the bytes.
Result<> keep_workspace(const HostSpec& spec, const Value& request, const Fd& worker) {
  const fs::path folder = parking_folder(spec.state_folder, spec.job_folder.filename());
  TRY_ASSIGN(Pipe pipe, make_pipe());
  TRY(make_folders(folder, 0700));
  std::ignore = send_message(worker, {}, pipe.write);
  pipe.write.reset();
  Result<> stored = store_parked_files(folder, spec, std::move(pipe.read));
  const auto word = receive_message(worker);
  const bool is_whole = stored && word && word->body["whole"].boolean();
  if (is_whole) stored = write_parked_job(folder, spec, request["container"]);
  if (!is_whole || !stored) std::ignore = remove_tree(folder);
  TRY(stored);
  return send_message(worker, {});
}

// One request at a time, as a job has one session at most.
int serve(const HostSpec& spec, const Fd& requests, const Fd& job) {
  for (;;) {
    std::array<pollfd, 2> waits{{{job.get(), POLLIN}, {requests.get(), POLLIN}}};
    ::poll(waits.data(), waits.size(), -1);
    const auto request = waits[0].revents != 0 ? std::nullopt : receive_message(requests);
    if (!request) return EXIT_SUCCESS;
    const Fd& worker = request->attached;
    const auto served = request->body["wants"].string() == "parking"
                            ? keep_workspace(spec, request->body, worker)
                            : serve_session(spec, request->body, worker);
    ::unlink(verdict_file(spec.job_folder).c_str());
    ::unlink(would_park_file(spec.job_folder).c_str());
    if (!served) std::ignore = send_message(worker, {{"error", served.error().message}});
  }
}

}  // namespace

Result<BrokerOffer> offer_broker(const HostSpec& spec) {
  TRY_ASSIGN(SocketPair ends, make_socket_pair(SOCK_SEQPACKET));
  // A state folder on a file system without sockets costs only `attach`.
  DebugLines lines{std::move(ends.second),
                   listen_at(attach_socket(spec.job_folder)).value_or(Fd())};
  if (!spec.debug.reopened.empty()) {
    TRY_ASSIGN(lines.parked, open_file(parked_files(spec.debug.reopened), O_RDONLY));
  }
  const auto service = [&spec](const Fd& requests, const Fd& job) {
    return serve(spec, requests, job);
  };
  return BrokerOffer{{std::move(ends.first), service}, std::move(lines)};
}

}  // namespace gpu_runner::debug
