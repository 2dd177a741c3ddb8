// A Job for to_value() and from_value(), on its way from the daemon to the worker. It holds secrets
// and is never stored.
#pragma once

#include "protocol/job/job.hpp"
#include "protocol/value/codec.hpp"

namespace gpu_runner {

// Shorter than field by field: most templates of a job are absent or one scalar.
[[nodiscard]] Value to_value(const Template& source);
[[nodiscard]] Result<> assign_from(const Value& encoded, Template& source);

BOOST_DESCRIBE_STRUCT(ActionReference, (), (kind, server, repository, path, ref))
BOOST_DESCRIBE_STRUCT(Step, (),
                      (kind, id, key, name, condition, env, continue_on_error, timeout_minutes,
                       background, script, shell, working_directory, uses, with, targets))
BOOST_DESCRIBE_STRUCT(ActionResolver, (),
                      (kind, server, url, token, download_token, bearer_for_codeload, dependencies,
                       user_agent))
BOOST_DESCRIBE_STRUCT(ForgeTraits, (),
                      (lacks_cache_service, refuses_newer_artifacts, names_rerun_starter,
                       token_opens_githubs_registry))
BOOST_DESCRIBE_STRUCT(Origin, (),
                      (repository_url, local_repository, actions_url, ca_pem, action_resolver,
                       forge))
BOOST_DESCRIBE_STRUCT(Job, (),
                      (key, name, labels, origin, contexts, masks, mask_patterns, flags,
                       step_variables, action_variables, host_variables, permissions, env, defaults,
                       container, services, outputs, environment_url, steps, time_limit, receipt))

}  // namespace gpu_runner
