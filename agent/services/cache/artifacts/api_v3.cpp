#include "agent/services/cache/artifacts/api_v3.hpp"

#include <unistd.h>
#include <zlib.h>

#include "agent/services/cache/files/upload.hpp"
#include "protocol/http/url.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner::actions_cache {
namespace {

// Unpacked at once, so that the folder holds what people expect.
Result<Fd> gunzip(const Fd& packed, const fs::path& folder) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> input(::gzopen(path_of(packed).c_str(), "rbe"),
                                                         ::gzclose);
  if (!input) return fail_errno("cannot read the upload");
  TRY_ASSIGN(Fd plain, make_draft(folder));
  std::string buffer(256 * kib, '\0');
  std::uint64_t offset = 0;
  for (int count = 0; (count = ::gzread(input.get(), buffer.data(), 256 * kib)) > 0;) {
    TRY(write_at(plain, offset, {buffer.data(), static_cast<std::size_t>(count)}));
    offset += static_cast<std::uint64_t>(count);
  }
  int error = Z_OK;
  ::gzerror(input.get(), &error);
  if (error != Z_OK) return bad_input("the file is not the gzip data that was announced");
  return plain;
}

Reply listing(Array items) {
  const std::size_t count = items.size();
  return json_reply(Object{{"count", count}, {"value", std::move(items)}});
}

}  // namespace

Answer ArtifactsV3::answer(Call& call) {
  const std::string& method = call.method();
  // The run's id in the path counts for nothing: the job has this one folder.
  if (call.path().starts_with("workflows/") && call.path().ends_with("/artifacts")) {
    if (method == "POST") return create(call);
    if (method == "PATCH") return finalize(call);
    if (method == "GET") return list();
  }
  if (call.path() == "files" && method == "PUT") return put_file(call);
  if (call.path() == "files" && method == "GET") return list_files(call);
  if (call.path() == "file" && method == "GET") return get_file(call);
  return no_such_call();
}

// Several jobs may add to one artifact.
Answer ArtifactsV3::create(Call& call) const {
  TRY_ASSIGN(const Value request, call.json());
  TRY(locate(request["name"].string()));
  return json_reply(Object{{"fileContainerResourceUrl", url_ + "files"}}, 201);
}

Answer ArtifactsV3::finalize(const Call& call) const {
  Artifact artifact{.name = call.query("artifactName")};
  TRY(check_artifact_name(artifact.name));
  TRY_ASSIGN(const fs::path folder, locate(artifact.name));
  TRY(make_folders(folder));
  TRY(folder_.record(artifact));
  return json_reply(Object{{"name", artifact.name}});
}

Answer ArtifactsV3::list() const {
  Array items;
  for (const auto& artifact : folder_.list()) {
    if (!artifact.type.empty()) continue;
    items.emplace_back(
        Object{{"name", artifact.name}, {"fileContainerResourceUrl", url_ + "files"}});
  }
  return listing(std::move(items));
}

Answer ArtifactsV3::put_file(Call& call) {
  const std::string item = call.query("itemPath");
  TRY_ASSIGN(const fs::path file, locate(item));
  TRY_ASSIGN(const ContentRange range, call.content_range());
  if (!range.total || !contains(item, "/")) {
    return bad_input("a file needs a path below its artifact, and its size in Content-Range");
  }
  TRY_ASSIGN(const auto upload, upload_of(item));
  TRY(upload->put(range.offset, range.size, call.pieces()));
  if (!upload->is_whole(*range.total)) return json_reply(Object(), 201);

  pending_.erase(item);
  TRY_ASSIGN(Fd draft, upload->finish(*range.total));
  if (equals_ignoring_case(call.header("Content-Encoding"), "gzip")) {
    TRY_ASSIGN(draft, gunzip(draft, folder_.path()));
  }
  TRY(make_folders(file.parent_path()));
  ::unlink(file.c_str());
  TRY_ASSIGN(const bool published, publish(draft, file));
  if (!published && is_folder(file)) return bad_input("the artifact has a folder of this name");
  return json_reply(Object(), 201);
}

Answer ArtifactsV3::list_files(const Call& call) const {
  TRY_ASSIGN(const fs::path folder, locate(call.query("itemPath")));
  Array items;
  std::error_code error;
  for (fs::recursive_directory_iterator each(folder, error), end; !error && each != end;
       each.increment(error)) {
    std::error_code no_file;
    const std::uintmax_t size = each->file_size(no_file);
    if (no_file) continue;
    const std::string item = each->path().lexically_relative(folder_.path());
    const auto location = fmt::format("{}file?itemPath={}", url_, escape_url_component(item));
    items.emplace_back(Object{
        {"path", item}, {"itemType", "file"}, {"fileLength", size}, {"contentLocation", location}});
  }
  if (error) return refusal(404, "cannot list the artifact: " + error.message());
  return listing(std::move(items));
}

Answer ArtifactsV3::get_file(const Call& call) const {
  TRY_ASSIGN(const fs::path path, locate(call.query("itemPath")));
  auto file = open_regular_file(path);
  if (!file) return refusal(404, "the artifact has no such file");
  return Reply{.content =
                   file_content(std::move(*file), {{"Content-Type", "application/octet-stream"}})};
}

// Only the service writes below the folder, and it makes no links.
Result<fs::path> ArtifactsV3::locate(const std::string& item) const {
  constexpr std::size_t longest = 2048;
  const auto names = split(item, '/');
  TRY(check_artifact_name(names.empty() ? "" : names.front()));
  for (const auto& name : names) {
    if (name.empty() || name == "." || name == ".." || name.find('\0') != std::string::npos ||
        item.size() > longest) {
      return bad_input("itemPath must be a plain relative path of up to {} bytes", longest);
    }
  }
  const auto known = folder_.find(names.front());
  const fs::path top = folder_.path() / names.front();
  if ((known && !known->type.empty()) || (path_exists(top) && !is_folder(top))) {
    return bad_input("upload-artifact 4 or later has made an artifact of this name in this run");
  }
  return folder_.path() / item;
}

Result<std::shared_ptr<Upload>> ArtifactsV3::upload_of(const std::string& item) {
  const std::lock_guard held(beginning_);
  if (auto begun = pending_.find(item)) return std::move(*begun);
  TRY_ASSIGN(auto upload, Upload::make(folder_.path()));
  pending_.put(item, upload);
  return upload;
}

}  // namespace gpu_runner::actions_cache
