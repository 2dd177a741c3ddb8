// The parts are requests to the service for caches and artifacts, each on its own connection.
// "$URL" stands for the signed URL that an earlier reply gave.
#include <sys/socket.h>

#include <tuple>

#include "agent/services/cache/artifacts/api_v3.hpp"
#include "agent/services/cache/artifacts/api_v4.hpp"
#include "agent/services/cache/entries/api.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"
#include "tests/fuzz/harness/sockets.hpp"
#include "tests/fuzz/harness/target.hpp"

namespace gpu_runner::fuzz {
namespace {

using namespace actions_cache;

// The real service's routes, with shorter names and without its token and its forge.
class Service {
 public:
  explicit Service(const fs::path& folder)
      : store_(DiskCache(folder / "caches"), {}, {"branch", "main"}),
        old_artifacts_(ArtifactFolder(folder / "artifacts"), ""),
        artifacts_(ArtifactFolder(folder / "artifacts"), blobs_) {
    must(make_folders(folder / "caches"));
    must(make_folders(folder / "artifacts"));
  }

  // Gives the body of the reply.
  std::string ask(std::string_view request) {
    Connection connection =
        connection_with(http_request(replace_all(request, "$URL", url_)), SOCK_STREAM);
    serve_http(std::move(connection.server), [this](Call& call) { return answer(call); });
    const std::string reply = received_by(connection);
    if (reply.empty()) return {};
    const auto head_end = reply.find("\r\n\r\n");
    require(reply.starts_with("HTTP/1.1 ") && head_end != std::string::npos, "a reply is HTTP");
    std::string body = reply.substr(head_end + 4);
    note_url(parse_json(body).value_or(Value()));
    return body;
  }

 private:
  Answer answer(Call& call) {
    if (call.enter(Blobs::route)) return blobs_.answer(call);
    if (call.enter("/v1/")) return caches_.answer_v1(call);
    if (call.enter("/v2/")) return caches_.answer_v2(call);
    if (call.enter("/v3/")) return old_artifacts_.answer(call);
    if (call.enter("/v4/")) return artifacts_.answer(call);
    return no_such_call();
  }

  void note_url(const Value& reply) {
    for (const auto& [name, value] : reply.object()) {
      if (value.string().starts_with(Blobs::route)) url_ = value.string();
    }
  }

  Blobs blobs_{""};
  EntryStore store_;
  CacheApi caches_{store_, blobs_, "", [](bool) {}};
  ArtifactsV3 old_artifacts_;
  ArtifactsV4 artifacts_;
  std::string url_;
};

// Whatever came before, any key can be saved and then gives the same bytes back.
void check_round_trip(Service& service, std::string_view text) {
  const std::string key = "key " + replace_all(repair_utf8(text.substr(0, 100)), "$", "");
  const std::string content = fmt::format("content of {} bytes", key.size());
  const std::string entry =
      to_json(Object{{"key", key}, {"version", "round trip"}, {"size_bytes", content.size()}});
  service.ask("POST /v2/CreateCacheEntry\n\n" + entry);
  service.ask("PUT $URL\n\n" + content);
  service.ask("POST /v2/FinalizeCacheEntryUpload\n\n" + entry);
  const std::string hit = service.ask("POST /v2/GetCacheEntryDownloadURL\n\n" + entry);
  require_equal(must(parse_json(hit))["matched_key"].string(), key, "the key is found");
  require_equal(service.ask("GET $URL"), content, "the entry is as it was saved");
}

// An entry from a bucket is what anybody with its credentials has put there.
void read_as_entry(std::string_view bytes) {
  std::ignore = read_label("entry", bytes.size(), [&](std::uint64_t offset, std::string& buffer) {
    require(offset <= bytes.size() && buffer.size() <= bytes.size() - offset, "a read is inside");
    bytes.copy(buffer.data(), buffer.size(), offset);
    return Result<>();
  });
}

void run(std::string_view input) {
  read_as_entry(input);
  const TempFolder folder = must(TempFolder::make());
  Service service(folder.path());
  for (const std::string_view request : parts_of(input)) {
    service.ask(request);
  }
  if (input.starts_with("key")) check_round_trip(service, input);
  require(list_folder(folder.path()).size() == 2, "nothing is written beside the two folders");
}

const Target target("cache", run);

}  // namespace
}  // namespace gpu_runner::fuzz
