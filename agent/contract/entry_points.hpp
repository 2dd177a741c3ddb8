// The code that the supervisor's children run once they have given up root, and what root hands to
// it.
//
// Root's library is not linked to the others, and reaches them through this table alone. So each
// way out of the supervisor's code is listed here.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/common/engine/image_store.hpp"
#include "agent/common/kept/stack.hpp"
#include "agent/common/mirrors/manifest.hpp"
#include "agent/common/tool_files.hpp"
#include "agent/contract/paths.hpp"

namespace gpu_runner {

struct DebugLines {
  Fd broker;
  // The listener for `attach`.
  Fd attach;
  // The workspace of the parked job that this one reopens, or none.
  Fd parked;
};

struct ToolsLine {
  Fd channel;
  // Whether there were tools for the job when it started.
  bool has_tools = false;
};

constexpr char cache_hit_mark = '+';
constexpr char cache_miss_mark = '-';

// The worker's lines to the supervisor and its services.
struct WorkerLines {
  Fd store;
  ToolsLine tools;
  DebugLines debug;
  // A pipe that does not block, with one of those marks for each lookup of actions/cache. The
  // service that answers them is not trusted with the journal.
  Fd cache_lookups;
  // To the GPU service. Empty with hold = "job".
  Fd gpus;
  // To the supervisor, for the messages of official.hpp. Empty for any other job.
  Fd official;
};

// An engine of the job's own, whose root is the job's user.
struct OwnEngine {
  engine::Program program;
  // Takes requests.
  Fd root;
  // For its bridges and pulls, if that is not the network of the process in front of it.
  Fd network;
  // Whether root can show it stored layers and keep its build cache.
  bool shares = false;
};

struct CacheStart {
  int port = 0;
  // The other end of WorkerLines::cache_lookups.
  int lookups = -1;
  // The folders, where the service keeps such things.
  Fd caches;
  Fd artifacts;
  Result<actions_cache::S3Credentials> credentials;
};

struct ToolsStart {
  // The folder for each of JobIdentity::readable_levels.
  Result<std::vector<Fd>> levels;
  std::vector<tools::StoredTool> tools;
};

// What an ended job has done with its kept caches.
struct KeepTask {
  // Its home, or a volume.
  struct Place {
    std::string volume;
    // The folders with what it has written; none if it adds nothing.
    std::vector<Fd> written;
    // As in KeptSpec; empty for those that do not exist.
    std::vector<Fd> stacks;
    // The files of the layers that they had at the job's start.
    std::vector<Fd> first_layers;
    // The keys in the operator's folders, or in the volume, that must not be kept.
    std::set<std::string> rearranged;
    kept::Bases bases;
  };

  kept::Ending ending = kept::Ending::failed;
  std::vector<Place> places;
  std::vector<kept::OpenedFile> opened;
};

// agent/agent.cpp names the function behind each. Those with a `job` return once that is readable.
struct EntryPoints {
  // As the job's user.
  int (&run_job)(const HostSpec&, const JobPaths&, const ServiceAddresses&, WorkerLines&);
  void (&relay_host_port)(const HostPort&, const Fd& listener, const Fd& job);
  Result<> (&make_room_for_engine)();
  int (&serve_engine)(const HostSpec&, const JobPaths&, const ServiceAddresses&,
                      std::optional<OwnEngine>, const Fd& listener, const Fd& job);
  int (&refuse_clients)(const Fd& listener, const Fd& job, const Error& cause);
  void (&send_clients_files)(const Fd& line);
  Result<> (&lock_into_folder)();
  Result<std::size_t> (&update_tree)(const fs::path& mirror, const std::string& commit,
                                     const Fd& top, warm::Entry&, const timespec&);

  // As the store's user. For the repository of `run`, the first three are its caller's.
  Result<Value> (&fill_entry)(const FillTask&);
  Result<> (&merge_packs)(const fs::path& mirror);
  Result<> (&remove_replaced_packs)(const fs::path& mirror);
  Result<> (&deliver)(const fs::path& mirror, const StoreRequest&, const MirrorDelivery&,
                      const Object& details, int shown_refs);
  Result<> (&serve_caches)(const HostSpec&, const CacheStart&, const Fd& listener, const Fd& job);
  void (&serve_tools)(const HostSpec&, const JobPaths&, const ToolsStart&, const Fd& channel,
                      const Fd& job);
  // It may also read and take the files of the job's user.
  Value (&keep_caches)(const kept::KeptSpec&, const KeepTask&);

  // As root of the store's ids, which is nobody to the host.
  void (&answer_image_request)(const HostSpec&, const engine::Program&,
                               const Result<engine::MountedStore>&, Fd line, const Fd& root);
  Result<> (&try_sample)(const engine::Program&, const fs::path& scratch);
  Result<std::vector<std::string>> (&pack_build_cache)(engine::Kind,
                                                       std::vector<std::string> granted);
};

}  // namespace gpu_runner
