#include "agent/services/cache/artifacts/api_v4.hpp"

#include <fcntl.h>

#include <algorithm>

#include "agent/services/cache/files/upload.hpp"
#include "protocol/http/url.hpp"

namespace gpu_runner::actions_cache {
namespace {

Reply name_is_taken() {
  return refusal(409, "an artifact with this name already exists on the workflow run");
}

Reply reply_with_id(const Artifact& artifact) {
  return json_reply(Object{{"ok", true}, {"artifact_id", std::to_string(artifact.id)}});
}

bool is_fit_for_header(std::string_view text) {
  return text.size() < 256 &&
         std::ranges::all_of(text, [](char letter) { return letter >= ' ' && letter <= '~'; });
}

}  // namespace

Answer ArtifactsV4::answer(Call& call) {
  TRY_ASSIGN(const Value request, call.json());
  if (call.path() == "CreateArtifact") return create(request);
  if (call.path() == "FinalizeArtifact") return finalize(request);
  if (call.path() == "ListArtifacts") return list(request);
  if (call.path() != "GetSignedArtifactURL" && call.path() != "DeleteArtifact") {
    return no_such_call();
  }
  const auto artifact = folder_.find(request["name"].string());
  if (!artifact || artifact->type.empty()) return refusal(404, "the run has no such artifact");
  if (call.path() == "GetSignedArtifactURL") return sign(*artifact);
  TRY(folder_.remove(*artifact));
  return reply_with_id(*artifact);
}

Answer ArtifactsV4::create(const Value& request) {
  Artifact artifact{.name = request["name"].string(), .type = request["mime_type"].string()};
  if (artifact.type.empty()) artifact.type = zip_type;
  TRY(check_artifact_name(artifact.name));
  if (!is_fit_for_header(artifact.type)) return bad_input("mime_type is not a media type");
  if (folder_.find(artifact.name)) return name_is_taken();
  TRY_ASSIGN(const auto upload, Upload::make(folder_.path()));
  pending_.put(artifact.name, {artifact, upload});
  return json_reply(Object{{"ok", true}, {"signed_upload_url", blobs_.url_for(upload)}});
}

Answer ArtifactsV4::finalize(const Value& request) {
  auto begun = pending_.find(request["name"].string());
  if (!begun) return bad_input("this job has no such upload open");
  Artifact& artifact = begun->artifact;
  pending_.erase(artifact.name);
  artifact.size = static_cast<std::uint64_t>(request["size"].integer());
  // The client that downloads it checks this.
  artifact.digest = request["hash"].string();
  TRY_ASSIGN(const Fd draft, begun->upload->finish(artifact.size));
  const fs::path file = folder_.path() / artifact.file_name();
  TRY_ASSIGN(const bool published, publish(draft, file));
  if (!published) return name_is_taken();
  const auto recorded = folder_.record(artifact);
  if (recorded.value_or(false)) return reply_with_id(artifact);
  TRY(remove_tree(file));
  TRY(recorded);
  return name_is_taken();
}

Answer ArtifactsV4::list(const Value& request) const {
  const std::string& name = request["name_filter"].string();
  const std::int64_t id = request["id_filter"].integer();
  Array listed;
  for (const auto& artifact : folder_.list()) {
    if (artifact.type.empty() || (!name.empty() && artifact.name != name) ||
        (id != 0 && artifact.id != id)) {
      continue;
    }
    Object item{{"workflow_run_backend_id", request["workflow_run_backend_id"].string()},
                {"workflow_job_run_backend_id", request["workflow_job_run_backend_id"].string()},
                {"database_id", std::to_string(artifact.id)},
                {"name", artifact.name},
                {"size", std::to_string(artifact.size)},
                {"created_at", artifact.created}};
    if (!artifact.digest.empty()) item.set("digest", artifact.digest);
    listed.emplace_back(std::move(item));
  }
  return json_reply(Object{{"artifacts", std::move(listed)}});
}

Answer ArtifactsV4::sign(const Artifact& artifact) {
  const std::string name = artifact.file_name();
  TRY_ASSIGN(Fd file, open_file(folder_.path() / name, O_RDONLY));
  const std::string escaped = escape_url_component(name);
  const auto disposition = fmt::format("attachment; filename=\"{}\"; filename*=UTF-8''{}",
                                       is_fit_for_header(name) ? name : escaped, escaped);
  Content content = file_content(
      std::move(file), {{"Content-Type", artifact.type}, {"Content-Disposition", disposition}});
  return json_reply(Object{{"signed_url", blobs_.url_for(std::move(content))}});
}

}  // namespace gpu_runner::actions_cache
