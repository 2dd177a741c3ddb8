#include "daemon/node/debug_spec.hpp"

namespace gpu_runner {

debug::Spec make_debug_spec(const DebugSettings& settings) {
  return {.on_failure = settings.on_failure,
          .actor_keys = settings.actor_keys,
          .retry_passes = settings.retry_passes,
          .authorized_keys = settings.authorized_keys,
          .given_keys = settings.given_keys,
          .sshd = settings.sshd,
          .address = settings.address,
          .host = settings.host,
          .first_port = settings.first_port,
          .last_port = settings.last_port,
          .max_sessions = settings.max_sessions,
          .relay = settings.relay,
          .relay_key = settings.relay_key,
          .relay_jump = settings.relay_jump,
          .connect_timeout = settings.connect_timeout,
          .idle_timeout = settings.idle_timeout,
          .time_limit = settings.time_limit,
          .extended_limit = settings.extended_limit,
          .park_after = settings.park_after,
          .park_for = settings.park_for,
          .reopened = settings.reopened};
}

void add_pool_debugging(debug::Spec& spec, const PoolDebugSettings& pool) {
  spec.on_failure = spec.on_failure || pool.on_failure;
  spec.on_rerun = pool.on_rerun;
  spec.forks = pool.forks;
}

}  // namespace gpu_runner
