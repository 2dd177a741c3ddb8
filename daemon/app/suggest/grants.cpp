#include "daemon/app/suggest/grants.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "config/schema.hpp"
#include "daemon/node/pool_features.hpp"
#include "daemon/workflow/survey/refusals.hpp"
#include "protocol/workflow/script.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// These are patterns for matches_any(). A job has its own of these, or sees the host's.
constexpr std::string_view provided_paths =
    "/dev /dev/* /sys /sys/* /proc /proc/* /tmp /var/tmp /home/runner /home/runner/* /mnt /media "
    "/srv /opt";
constexpr std::string_view own_paths = "/home/runner/* /tmp/* /var/tmp/*";
constexpr std::string_view filled_own_paths =
    "/home/runner/*work /home/runner/*work/* /home/runner/.cache /home/runner/.cache/* /tmp/.X11*";
constexpr std::string_view system_paths =
    "/bin* /boot* /etc /etc/* /lib /lib/* /lib64* /sbin* /usr /usr/* /opt/* /var/*";
constexpr std::string_view private_paths =
    "/ /root /root/* /run /run/* /var /var/run /var/run/* /var/lib /var/lib/* /home";
constexpr std::string_view login_paths = "*/.aws* */.docker* */.gnupg* */.kube* */.netrc */.ssh*";
constexpr std::string_view harmless_devices =
    "/dev/infiniband /dev/infiniband/uverbs* /dev/infiniband/rdma_cm /dev/kvm /dev/fuse "
    "/dev/gdrdrv";

// What the runners of ROCm's projects provide.
constexpr std::pair<std::string_view, std::string_view> pod_values[] = {
    {"/etc/podinfo/gha-gpu-isolation-settings", "ROCR_VISIBLE_DEVICES={{gpu_indices}}"},
    {"/etc/podinfo/gha-render-devices", "--device /dev/dri"},
    {"KUBE_CPU_REQUEST", "{{cpu_count}}"},
    {"KUBE_MEMORY_REQUEST", "{{memory_bytes}}"},
};

void grant_pod_info(const Need& need, ProposedPool& pool) {
  const auto* known = std::ranges::find_if(
      pod_values, [&](const auto& each) { return each.first == need.subject; });
  const bool is_file = need.subject.starts_with('/');
  auto& table = is_file ? pool.settings.limits.files : pool.settings.limits.env;
  if (!table.emplace(need.subject, known->second).second) return;
  pool.reasons[(is_file ? "files." : "env.") + need.subject] = {
      fmt::format("{} expects this from a Kubernetes pod.", to_string(need.source))};
}

std::string image_for(const std::string& program, const PoolSettings& pool,
                      const Machine& machine) {
  if (program == "apk") return "alpine:3";
  if (program == "zypper") return "opensuse/leap:15";
  const bool uses_rpm = matches_any("*dnf yum", program);
  if (pool.gpus == 0 || machine.gpus.empty())
    return uses_rpm ? "almalinux:9" : "buildpack-deps:noble";
  const auto of_model = std::ranges::find(machine.gpus, pool.model, &Gpu::model);
  if ((of_model == machine.gpus.end() ? machine.gpus.front() : *of_model).vendor == Vendor::amd) {
    return uses_rpm ? "rocm/dev-almalinux-8" : "rocm/dev-ubuntu-24.04";
  }
  return uses_rpm ? "nvidia/cuda:12.6.3-devel-rockylinux9" : "nvidia/cuda:12.6.3-devel-ubuntu24.04";
}

std::ptrdiff_t depth_of(const fs::path& path) {
  return std::distance(path.begin(), path.end()) - 1;
}

// A whole home, or what programs hide in one, such as keys.
bool is_private(const fs::path& path) {
  const std::string text = replace_all(path.string(), "/.cache/", "/cache/");
  return matches_any(private_paths, text) || contains(text, "/.") ||
         (is_within(path, "/home") && depth_of(path) < 3);
}

// The first folder on the way that the host lacks, since a volume would cover what it has.
fs::path first_missing(const fs::path& path) {
  const std::ptrdiff_t least = is_within(path, "/home") ? 3 : 1;
  fs::path start;
  for (const fs::path& part : path) {
    start /= part;
    if (depth_of(start) >= least && !path_exists(start)) break;
  }
  return start;
}

}  // namespace

void Grants::meet(const Need& need, ProposedPool& pool) {
  if (need.kind == NeedKind::pod_info) return grant_pod_info(need, pool);
  if (need.kind == NeedKind::folder || need.kind == NeedKind::mount)
    return grant_folder(need, pool);
  if (need.kind == NeedKind::unread) {
    proposal_.impossible.insert({need.source, "not everything was read: " + need.subject});
  }
  if (need.kind == NeedKind::sudo && pool.reasons.contains("image")) {
    proposal_.impossible.insert(
        {need.source, fmt::format("it calls sudo, but the pool '{}' gets an image for a job that "
                                  "expects to be root; name an image that has sudo",
                                  pool.settings.name)});
  }
  const std::string refusal = refusal_of(need, pool.settings, node_.settings);
  if (refusal.empty()) return;
  switch (need.kind) {
    case NeedKind::sudo:
      return grant_sudo(need, pool);
    case NeedKind::root:
      return grant_image(need, pool);
    case NeedKind::file:
      return grant_file(need, pool);
    case NeedKind::device:
      return grant_device(need, pool);
    case NeedKind::engine:
    case NeedKind::image:
      // The operator has ruled it out.
      proposal_.withheld.insert({need.source, refusal});
      return;
    default:
      proposal_.impossible.insert({need.source, refusal});
  }
}

Result<> Grants::try_on_host(PoolSettings pool) const {
  pool.name = "trial";
  pool.network = PoolNetwork::host;
  Settings trial{.pools = {std::move(pool)}, .sandbox = node_.settings.sandbox};
  trial.sandbox.isolation = Isolation::automatic;
  return check_pools_on_host(trial, node_.state_folder);
}

void Grants::grant_sudo(const Need& need, ProposedPool& pool) {
  if (!sudo_works_) sudo_works_ = try_on_host({.sudo = true});
  if (!*sudo_works_) {
    const std::string& message = sudo_works_->error().message;
    const auto cause = message.find(", but ");
    proposal_.impossible.insert(
        {need.source,
         "it calls sudo" + (cause == std::string::npos ? ": " + message : message.substr(cause))});
    return;
  }
  pool.settings.sudo = true;
  pool.reasons["sudo"] = {
      fmt::format("{} calls sudo. Every job of this pool can then be root of a throw-away copy of "
                  "the host, and so reaches more of the kernel.",
                  to_string(need.source))};
}

void Grants::grant_image(const Need& need, ProposedPool& pool) {
  // It would change the machine under the jobs that the pool has today.
  if (pool.origin != ProposedPool::Origin::added) {
    proposal_.impossible.insert(
        {need.source, fmt::format("it runs {} as root, and shares the pool '{}' with other jobs; "
                                  "give it a container, or put sudo before the command",
                                  need.subject, pool.settings.name)});
    return;
  }
  pool.settings.image = image_for(need.subject, pool.settings, node_.machine);
  pool.reasons["image"] = {
      fmt::format("{} runs {} without sudo, so it expects to be root. This image is a guess: name "
                  "the one that its runners use. Every job of this pool without a container of its "
                  "own runs in it.",
                  to_string(need.source), need.subject)};
}

void Grants::grant_file(const Need& need, ProposedPool& pool) {
  const std::string& path = need.subject;
  const bool is_known =
      std::ranges::any_of(pod_values, [&](const auto& each) { return each.first == path; });
  if (is_known) return grant_pod_info(need, pool);
  // An empty file would change what the system's own programs do.
  const bool is_free = matches_any("/etc/* /run/*", path) &&
                       !matches_any("/etc/sudoers* /etc/pam.d/* /etc/ld.so*", path);
  const auto clashes = [&](const auto& file) {
    return is_within(path, file.first) || is_within(file.first, path);
  };
  if (!is_free || std::ranges::any_of(pool.settings.limits.files, clashes) || --paths_left_ < 0) {
    proposal_.impossible.insert(
        {need.source, fmt::format("it reads {}, which this node lacks; install it", path)});
    return;
  }
  pool.settings.limits.files[path] = "";
  pool.reasons["files." + path] = {
      fmt::format("{} reads this file, which this node lacks. Fill in what it should hold; every "
                  "job of this pool can read that.",
                  to_string(need.source))};
}

void Grants::grant_device(const Need& need, ProposedPool& pool) {
  const std::string& path = need.subject;
  if (!path_exists(path)) {
    proposal_.impossible.insert(
        {need.source, fmt::format("it needs the device {}, which this node lacks", path)});
  } else if (!matches_any(harmless_devices, path)) {
    proposal_.withheld.insert(
        {need.source, fmt::format("it asks for {}. The pool's devices would give it, but a disk or "
                                  "the like gives jobs the whole node",
                                  path)});
  } else {
    pool.settings.limits.devices.push_back(path);
    pool.reasons["devices"].push_back(
        fmt::format("{} gives {} to a container. Every job of this pool then reaches its driver.",
                    to_string(need.source), path));
  }
}

void Grants::grant_folder(const Need& need, ProposedPool& pool) {
  const std::string& path = need.subject;
  if (matches_any("/run/docker.sock /var/run/docker.sock", path)) {
    if (pool.settings.container_policy.host_socket) return;
    proposal_.withheld.insert(
        {need.source,
         "it mounts the engine's socket, and gets that of the job's own engine. "
         "container_host_socket would give it the host's, and so the whole node"});
    return;
  }
  const auto lists_it = [&](const std::string& listed) {
    return is_within(path, split(listed, ':')[0]);
  };
  if (is_in_volume(path, pool.settings) ||
      std::ranges::any_of(pool.settings.container_policy.mounts, lists_it)) {
    return;
  }
  if (need.kind == NeedKind::mount && matches_any(own_paths, path) &&
      !matches_any(filled_own_paths, path)) {
    proposal_.withheld.insert(
        {need.source, fmt::format("it mounts {}, which each job has anew. If that should last "
                                  "or hold data, make it a volume",
                                  path)});
    return;
  }
  if (matches_any(provided_paths, path)) return;
  std::error_code missing;
  const fs::path real = fs::canonical(path, missing);
  if (matches_any(private_paths, path) || matches_any(login_paths, path) ||
      (!missing && is_private(real))) {
    proposal_.withheld.insert(
        {need.source,
         fmt::format("it uses the host's {}, and gets only what a job sees there. A volume "
                     "or container_mounts for it could give the node away",
                     path)});
  } else if (!missing) {
    // Jobs see the system's folders, and a volume would take writing away from an open one.
    const bool is_open =
        (fs::status(real, missing).permissions() & fs::perms::others_write) != fs::perms::none;
    if (matches_any(system_paths, real) || (is_open && !matches_any("/home/* /tmp/*", real)))
      return;
    const fs::path folder = is_folder(path) ? fs::path(path) : fs::path(path).parent_path();
    if (!is_private(fs::canonical(folder, missing)))
      grant_volume({.path = folder, .source = folder}, need, pool);
  } else if (matches_any(system_paths, path) && !matches_any("*cache* *data* *model*", path)) {
    proposal_.impossible.insert(
        {need.source, fmt::format("it mounts {}, which this node lacks; install it", path)});
  } else if (!matches_any("/tmp/* /var/tmp/*", path)) {
    grant_volume({.path = first_missing(path), .writable = true}, need, pool);
  }
}

void Grants::grant_volume(VolumeSettings volume, const Need& need, ProposedPool& pool) {
  // One that the operator has made for other pools is theirs to give.
  const auto& existing = node_.settings.volumes;
  const auto theirs = std::ranges::find_if(
      existing, [&](const VolumeSettings& each) { return is_within(need.subject, each.path); });
  auto& volumes = pool.settings.volumes;
  const auto is_inside = [&](const VolumeSettings& each) {
    return is_within(each.path, volume.path);
  };
  Result<> usable = check_volume_path(volume.path);
  volume.name = free_name(volume.path, {});
  if (usable) usable = try_on_host({.volumes = {volume}});
  if (usable && std::ranges::any_of(volumes, is_inside)) usable = fail("another volume lies in it");
  if (usable && --paths_left_ < 0) usable = fail("there are too many");
  if (!usable) {
    proposal_.impossible.insert({need.source, fmt::format("{} cannot be a volume: {}", volume.path,
                                                          usable.error().message)});
    return;
  }
  std::string reason = fmt::format("{} uses {}. ", to_string(need.source), need.subject);
  reason +=
      volume.source.empty()
          ? "This node lacks it, so each repository gets a folder that starts empty and outlives "
            "its jobs. For data that is elsewhere on the node, add source."
          : "Every job of a pool with this volume can read the host's folder, forks too. With "
            "writable = true they could also change it.";
  if (theirs != existing.end()) {
    reason +=
        fmt::format(" To give it your volume '{}' instead, name that in the pool.", theirs->name);
  }
  // A pool's list replaces that of [pool_defaults], and the suggestion must also hold by itself.
  if (pool.reasons.try_emplace("volumes").second && pool.origin != ProposedPool::Origin::written &&
      pool.origin != ProposedPool::Origin::overridden) {
    for (VolumeSettings& inherited : volumes) {
      inherited = propose_volume(
          inherited,
          fmt::format("In place of your volume '{}', since a pool's list replaces that of "
                      "[pool_defaults]. You may name yours in the pool instead.",
                      inherited.name));
    }
  }
  volumes.push_back(propose_volume(std::move(volume), std::move(reason)));
}

VolumeSettings Grants::propose_volume(VolumeSettings volume, std::string reason) {
  auto names = texts_of(node_.settings.volumes, &VolumeSettings::name);
  for (const ProposedVolume& known : proposal_.volumes) {
    if (known.settings.path == volume.path && known.settings.source == volume.source)
      return known.settings;
    names.push_back(known.settings.name);
  }
  volume.name = free_name(volume.path, names);
  proposal_.volumes.push_back({volume, std::move(reason)});
  return volume;
}

}  // namespace gpu_runner
