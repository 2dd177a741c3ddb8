#include "agent/supervisor/engine/images.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "agent/common/engine/host_engine.hpp"
#include "agent/common/engine/interface.hpp"
#include "agent/common/system/connections.hpp"
#include "agent/common/system/envelope.hpp"
#include "agent/common/system/fork.hpp"
#include "agent/contract/spec_files.hpp"
#include "agent/supervisor/engine/proof.hpp"
#include "agent/supervisor/engine/store_process.hpp"
#include "protocol/http/stream.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"

namespace gpu_runner::engine {
namespace {

fs::path list_of_grants(const HostSide& host) {
  return host.spec.job_folder / "layers";
}

// Release 0.1 pulled into the host's engine, and kept a file for each name that it brought there.
std::string_view origin_of(const fs::path& state_folder, const std::string& hash) {
  std::string_view origin = from_operator;
  for (const auto& engine : list_folder(state_folder / "images")) {
    const auto text = read_file(state_folder / "images" / engine / (hash + ".json"));
    if (!text) continue;
    const auto entry = parse_json(*text);
    if (!entry || (*entry)["hidden"].boolean() || (*entry)["lender"].is_string()) return "hidden";
    origin = from_public_pull;
  }
  return origin;
}

Result<Envelope> answer(const HostSide& host, const std::string& question, std::vector<Fd>& held) {
  auto words = split(question, ' ');
  if (words.empty() || !std::all_of(words.begin() + 1, words.end(), is_hash)) {
    return fail("root does not understand the question");
  }
  if (words.front() == "connect") {
    TRY_ASSIGN(Fd socket, connect_at(find_host_socket()));
    return Envelope{.attached = std::move(socket)};
  }
  if (words.front() == "origin") {
    return Envelope{std::string(origin_of(host.spec.state_folder, words.back()))};
  }
  if (words.front() == "trim") {
    trim_images(host.spec.state_folder, host.spec.image_budget);
    return Envelope{};
  }
  words.erase(words.begin());
  TRY_ASSIGN(auto locks, grant_layers(host, words));
  std::ranges::move(locks, std::back_inserter(held));
  return Envelope{};
}

Result<> serve(const HostSide& host, Fd& line, std::vector<Fd>& held) {
  const Result<> shares = host.store_mapping ? prove_sharing(host.entry, host.spec, host.program)
                                             : fail("{}", host.no_mapping_cause);
  TRY_ASSIGN(SocketPair channel, make_socket_pair(SOCK_SEQPACKET));
  const std::vector<int> kept{line.get(), channel.second.get(), proxies_descriptor};
  const auto answer_child = [&] {
    channel.second.reset();
    while (const auto question = receive_envelope(channel.first)) {
      const auto given = answer(host, question->text, held);
      std::ignore = given ? send_envelope(channel.first, "+" + given->text, given->attached)
                          : send_envelope(channel.first, "-" + given.error().message, {});
    }
  };
  const auto work = [&](const Result<MountedStore>& place) {
    host.entry.answer_image_request(host.spec, host.program, place, std::move(line),
                                    channel.second);
    return Result<>();
  };
  if (shares) {
    const auto in_store = [&](const ImageStore& store, const fs::path& scratch) {
      return work(MountedStore{store, scratch});
    };
    return run_in_store(host.spec, host.program.kind, kept, in_store, answer_child);
  }
  const auto without_store = [&] {
    close_all_but(kept);
    return become(store_user(host.spec.sandbox)) && work(Failure(shares.error())) ? EXIT_SUCCESS
                                                                                  : EXIT_FAILURE;
  };
  TRY_ASSIGN(const pid_t child, fork_to(without_store));
  answer_child();
  wait_for_child(child);
  return {};
}

}  // namespace

Result<std::vector<Fd>> grant_layers(const HostSide& host, const std::vector<std::string>& ids) {
  TRY_ASSIGN(const Fd turn, lock_file(list_of_grants(host)));
  TRY_ASSIGN(const Fd list, open_file(list_of_grants(host), O_WRONLY | O_APPEND));
  auto fresh = ids;
  std::erase_if(fresh, [granted = granted_layers(host)](const std::string& id) {
    return std::ranges::count(granted, id) > 0;
  });
  TRY_ASSIGN(auto locks, ImageStore(host.spec.state_folder, host.program.kind).hold(fresh));
  for (std::size_t index = 0; index < fresh.size(); ++index) {
    // By the descriptor, because the store's user could put a link in the place of the folder.
    TRY_ASSIGN(auto mount, DetachedMount::of(fmt::format("/proc/self/fd/{}", locks[index].get()),
                                             MountAccess::read_only));
    if (!mount.map_owner(host.store_mapping)) return fail_errno("cannot map the owners of a layer");
    TRY(host.show(mount, fs::path(granted_folder) / fresh[index]));
  }
  if (!fresh.empty()) TRY(write_all(list.get(), join(fresh, "\n") + "\n"));
  return locks;
}

std::vector<std::string> granted_layers(const HostSide& host) {
  return split(trim(read_file(list_of_grants(host)).value_or("")), '\n');
}

void serve_image_request(const HostSide& host, Fd line) {
  std::vector<Fd> held;
  if (const auto served = serve(host, line, held); !served) {
    std::ignore =
        HttpStream(std::exchange(line, {})).write({.status = 500}, served.error().message);
  }
  line.reset();
  // To delete what was evicted may take long, and the job's end does not wait for that.
  std::thread job_end([&] {
    while (!is_readable(host.job.get(), -1)) {
    }
    ::_exit(EXIT_SUCCESS);
  });
  clear_scratch(host.spec.state_folder);
  if (held.empty()) ::_exit(EXIT_SUCCESS);
  job_end.join();
}

}  // namespace gpu_runner::engine
