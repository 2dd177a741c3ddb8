#include "protocol/github/job/address.hpp"

#include "support/text.hpp"

namespace gpu_runner {

JobAddress read_job_address(const Value& message, std::string_view envelope_type) {
  const std::string& own_type = message["messageType"].string();
  const bool from_pool =
      equals_ignoring_case(own_type.empty() ? envelope_type : own_type, "PipelineAgentJobRequest");
  const Value endpoint = find_system_endpoint(message);
  const Value& plan = message["plan"];
  const Value& variables = message["variables"];
  return {.protocol = from_pool ? JobProtocol::pool : JobProtocol::run_service,
          .job_id = message["jobId"].string(),
          .plan_id = plan["planId"].string(),
          .endpoint = endpoint["url"].string(),
          .token = endpoint["authorization"]["parameters"]["AccessToken"].string(),
          .billing_owner_id = message["billingOwnerId"].string(),
          .results_url = variables["system.github.results_endpoint"]["value"].string(),
          .feed_url = endpoint["data"]["FeedStreamUrl"].string(),
          .launch_url = variables["system.github.launch_endpoint"]["value"].string(),
          .request_id = message["requestId"].integer(),
          .plan_version = plan["version"].integer(),
          .plan_type = plan["planType"].string(),
          .scope_id = plan["scopeIdentifier"].string(),
          .timeline_id = message["timeline"]["id"].string(),
          .orchestration_id = variables["system.orchestrationId"]["value"].string(),
          .name = message["jobDisplayName"].string(),
          .reference_name = message["jobName"].string(),
          .environment_name = message["actionsEnvironment"]["name"].string()};
}

Value find_system_endpoint(const Value& message) {
  for (const Value& endpoint : message["resources"]["endpoints"].array()) {
    if (equals_ignoring_case(endpoint["name"].string(), "SystemVssConnection")) return endpoint;
  }
  return {};
}

}  // namespace gpu_runner
