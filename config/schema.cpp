#include "config/schema.hpp"

#include <algorithm>
#include <iterator>

#include "config/debug_fields.hpp"
#include "config/fields.hpp"
#include "config/lease_template.hpp"
#include "config/limit_fields.hpp"
#include "config/values.hpp"
#include "config/volumes.hpp"

namespace gpu_runner {

using namespace std::chrono_literals;
using namespace fields;

namespace {

Result<> check_probe(std::string_view text) {
  return text == "builtin" ? Result<>() : check_absolute_path(text);
}

Result<> check_search_path_template(std::string_view text) {
  TRY(check_lease_template(text));
  if (const auto part = find_shell_syntax(text); !part.empty()) {
    return fail(
        "holds '{}', which only a shell expands; write the folders in full, and {} for "
        "the PATH that the job would otherwise have",
        part, "{{path}}");
  }
  return check_line(text);
}

// The node, and what it offers.
std::vector<Setting> node_schema(Settings& settings, PoolSettings& pool, VolumeSettings& volume) {
  return {
      {"node", "name", optional_text(settings.node.name, check_line)},
      {"node", "labels", list(settings.node.labels, check_label)},
      {"node", "gpus", list(settings.node.gpus, check_label)},
      {"node", "cpu_jobs", number(settings.node.cpu_jobs, 0, 4096)},
      {"node", "host_cpus", number(settings.node.host_cpus, -1, 4096)},
      {"node", "host_memory", bytes(settings.node.host_memory)},
      {"node", "kept_jobs", number(settings.node.kept_jobs, 0, 1'000'000)},
      {"node", "image_budget", bytes(settings.node.image_budget)},
      {"node", "driver_timeout", duration(settings.node.driver_timeout, 100ms, 10min)},
      {"node", "drain_timeout", duration(settings.node.drain_timeout, 0s, 168h)},

      {pool_table, "name", text(pool.name, check_word)},
      {pool_table, "labels", growing_list(pool.labels, check_label)},
      {pool_table, "gpus", number(pool.gpus, 0, 1024)},
      {pool_table, "cpus", number(pool.cpus, 0, 4096)},
      {pool_table, "memory", bytes(pool.memory)},
      {pool_table, "model", optional_text(pool.model, check_word)},
      {pool_table, "runners", number(pool.runners, 0, 256)},
      {pool_table, "sudo", FlagField{&pool.sudo}},
      {pool_table, "network", choice(pool.network, {"host", "private"})},
      {pool_table, "host_ports", ports(pool.host_ports)},
      {pool_table, "volumes", volume_names(pool.volumes)},
      {pool_table, "processes", number(pool.limits.processes, 0, 4'194'304)},
      {pool_table, "disk", disk_size(pool.limits.disk)},
      {pool_table, "shm", bytes(pool.limits.shm)},
      {pool_table, "devices", devices(pool.limits.devices)},
      {pool_table, "ulimits", ulimits(pool.limits.ulimits)},
      {pool_table, "path", optional_text(pool.limits.path, check_search_path_template)},
      {pool_table, "env", variable_templates(pool.limits.env)},
      {pool_table, "files", file_templates(pool.limits.files)},
      {pool_table, "image", optional_text(pool.image, check_line)},
      {pool_table, "debug_on_failure", FlagField{&pool.debug.on_failure}},
      {pool_table, "debug_on_rerun", FlagField{&pool.debug.on_rerun}},
      {pool_table, "debug_forks", FlagField{&pool.debug.forks}},
      {pool_table, "container_privileged", FlagField{&pool.container_policy.privileged}},
      {pool_table, "container_host_socket", FlagField{&pool.container_policy.host_socket}},
      {pool_table, "container_mounts", list(pool.container_policy.mounts, check_absolute_path)},
      {pool_table, "container_namespaces", list(pool.container_policy.namespaces, check_namespace)},
      {pool_table, "container_capabilities", list(pool.container_policy.capabilities, check_word)},
      {pool_table, "container_images", list(pool.container_policy.images, check_line)},

      {volume_table, "name", text(volume.name, check_volume_name)},
      {volume_table, "path", text(volume.path, check_volume_path)},
      {volume_table, "source", optional_text(volume.source, check_absolute_path)},
      {volume_table, "writable", FlagField{&volume.writable}},
      {volume_table, "shared", FlagField{&volume.shared}},
  };
}

// How it runs jobs and talks to others.
std::vector<Setting> work_schema(Settings& settings) {
  return {
      {"network", "proxy", optional_text(settings.network.proxy, check_proxy)},
      {"network", "proxy_credentials_file", secret_file(settings.network.proxy_credentials_file)},
      {"network", "no_proxy", list(settings.network.no_proxy, check_proxy_exemption)},
      {"network", "ca_file", optional_text(settings.network.ca_file, check_absolute_path)},

      {"job", "path", optional_text(settings.job.path, check_search_path)},
      {"job", "env", variables(settings.job.env)},
      {"job", "stop_grace", duration(settings.job.stop_grace, 0s, 1h)},
      {"job", "cancel_timeout", duration(settings.job.cancel_timeout, 0s, 24h)},
      {"job", "started_hook", optional_text(settings.job.started_hook, check_absolute_path)},
      {"job", "completed_hook", optional_text(settings.job.completed_hook, check_absolute_path)},

      {"sandbox", "isolation", choice(settings.sandbox.isolation, {"auto", "none", "required"})},
      {"sandbox", "first_uid", number(settings.sandbox.first_uid, 1000, 2'000'000'000)},
      {"sandbox", "uid_count", number(settings.sandbox.uid_count, 2, 65'536)},
      {"sandbox", "first_sudo_uid", number(settings.sandbox.first_sudo_uid, 65'536, 2'000'000'000)},
      {"sandbox", "expose", list(settings.sandbox.expose, check_absolute_path)},

      {"health", "interval", duration(settings.health.interval, 10ms, 1min)},
      {"health", "handover_timeout", duration(settings.health.handover_timeout, 100ms, 24h)},
      {"health", "fault_grace", duration(settings.health.fault_grace, 0s, 24h)},
      {"health", "probe", optional_text(settings.health.probe, check_probe)},
      {"health", "hook", optional_text(settings.health.hook, check_absolute_path)},
      {"health", "program_timeout", duration(settings.health.program_timeout, 100ms, 1h)},
      {"health", "reset", FlagField{&settings.health.reset}},

      {"web", "enabled", FlagField{&settings.web.enabled}},
      {"web", "address", text(settings.web.address, check_label)},
      {"web", "port", number(settings.web.port, 0, 65'535)},
      {"web", "token_file", secret_file(settings.web.token_file)},
      {"web", "hosts", list(settings.web.hosts, check_label)},

      {"ccache", "enabled", FlagField{&settings.ccache.enabled}},
      {"ccache", "max_size", text(settings.ccache.max_size, check_size)},
      {"ccache", "compilers", list(settings.ccache.compilers, check_label)},
      {"ccache", "remote_storage", optional_text(settings.ccache.remote_storage, check_storage)},
      {"ccache", "pull_request_storage",
       optional_text(settings.ccache.pull_request_storage, check_storage)},

      {"disk", "budget", optional_text(settings.disk.budget, check_size)},
      {"disk", "min_free", optional_text(settings.disk.min_free, check_size)},

      {"checkout", "native", FlagField{&settings.checkout.native}},
      {"checkout", "warm_trees", number(settings.checkout.warm_trees, 0, 256)},

      {"cache", "location", choice(settings.cache.location, {"auto", "local", "forge"})},
      {"cache", "s3_url", optional_text(settings.cache.s3_url, check_url)},
      {"cache", "s3_region", text(settings.cache.s3_region, check_word)},
      {"cache", "s3_credentials_file", secret_file(settings.cache.s3_credentials_file)},

      {"actions", "url", optional_text(settings.actions.url, check_url)},
      {"actions", "node20", optional_text(settings.actions.node20, check_absolute_path)},
      {"actions", "node24", optional_text(settings.actions.node24, check_absolute_path)},
      {"actions", "node_mirror", text(settings.actions.node_mirror, check_url)},
      {"actions", "node_musl_mirror", text(settings.actions.node_musl_mirror, check_url)},

      {"containers", "engine",
       choice(settings.containers.engine, {"auto", "docker", "podman", "none"})},
      {"containers", "pull", choice(settings.containers.pull, {"always", "missing", "never"})},
      {"containers", "health_timeout", duration(settings.containers.health_timeout, 1s, 24h)},
      {"containers", "token_registries", list(settings.containers.token_registries, check_label)},

      {"gitea", "poll_interval", duration(settings.gitea.poll_interval, 10ms, 1min)},
      {"gitea", "glance_interval", duration(settings.gitea.glance_interval, 100ms, 24h)},

      {"github", "protocol_version", text(settings.github.protocol_version, check_version)},
      {"github", "retry_refused", duration(settings.github.retry_refused, 100ms, 24h)},
      {"github", "glance_interval", duration(settings.github.glance_interval, 1s, 24h)},
  };
}

}  // namespace

std::vector<Setting> settings_schema(Settings& settings, PoolSettings& pool,
                                     VolumeSettings& volume) {
  std::vector<Setting> schema = node_schema(settings, pool, volume);
  std::ranges::move(work_schema(settings), std::back_inserter(schema));
  std::ranges::move(debug_schema(settings.debug), std::back_inserter(schema));
  return schema;
}

}  // namespace gpu_runner
