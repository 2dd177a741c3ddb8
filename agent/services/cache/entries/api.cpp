#include "agent/services/cache/entries/api.hpp"

#include "support/text.hpp"

namespace gpu_runner::actions_cache {
namespace {

constexpr std::size_t most_keys = 10;
// The clients allow 512 characters.
constexpr std::size_t longest_key = 512 * 3;

Result<> check_name(std::string_view what, std::string_view text) {
  if (!text.empty() && text.size() <= longest_key && is_valid_utf8(text)) return {};
  return bad_input("a cache's {} must be text of 1 to 512 characters", what);
}

}  // namespace

CacheApi::CacheApi(EntryStore& store, Blobs& blobs, const std::string& mode,
                   std::function<void(bool hit)> on_lookup)
    : store_(store),
      blobs_(blobs),
      on_lookup_(std::move(on_lookup)),
      may_read_(mode != "none" && mode != "write-only"),
      may_write_(mode != "none" && mode != "read") {}

Answer CacheApi::answer_v1(Call& call) {
  if (call.method() == "GET" && call.path() == "cache") return find_v1(call);
  if (call.method() == "POST" && call.path() == "caches") {
    TRY_ASSIGN(const Value request, call.json());
    const int number = ++last_number_;
    return reserve(request, std::to_string(number),
                   [&](const auto&) { return json_reply(Object{{"cacheId", number}}, 201); });
  }
  if (!call.enter("caches/")) return no_such_call();
  if (call.method() == "PATCH") {
    TRY_ASSIGN(const Pending begun, pending(call.path()));
    TRY_ASSIGN(const ContentRange range, call.content_range());
    TRY(begun.upload->put(range.offset, range.size, call.pieces()));
    return Reply{204};
  }
  if (call.method() != "POST") return no_such_call();
  TRY_ASSIGN(const Value request, call.json());
  TRY(commit(call.path(), request["size"]));
  return Reply{204};
}

Answer CacheApi::answer_v2(Call& call) {
  TRY_ASSIGN(const Value request, call.json());
  if (call.path() == "GetCacheEntryDownloadURL") return find_v2(request);
  const auto ticket = store_.id_for(request["key"].string(), request["version"].string()).name();
  if (call.path() == "CreateCacheEntry") {
    return reserve(request, ticket, [&](const auto& upload) {
      return json_reply(Object{{"ok", true}, {"signed_upload_url", blobs_.url_for(upload)}});
    });
  }
  if (call.path() != "FinalizeCacheEntryUpload") return no_such_call();
  TRY(commit(ticket, request["size_bytes"]));
  return json_reply(Object{{"ok", true}, {"entry_id", std::to_string(++last_number_)}});
}

Answer CacheApi::find_v1(const Call& call) {
  TRY_ASSIGN(auto hit, find(split(call.query("keys"), ','), call.query("version")));
  if (!hit) return Reply{204};
  return json_reply(Object{{"cacheKey", hit->id.key},
                           {"cacheVersion", hit->id.version},
                           {"scope", hit->id.scope},
                           {"archiveLocation", blobs_.url_for(std::move(hit->content))}});
}

Answer CacheApi::find_v2(const Value& request) {
  std::vector<std::string> keys = request["restore_keys"].strings();
  keys.insert(keys.begin(), request["key"].string());
  TRY_ASSIGN(auto hit, find(std::move(keys), request["version"].string()));
  if (!hit) return json_reply(Object{{"ok", false}});
  return json_reply(Object{{"ok", true},
                           {"matched_key", hit->id.key},
                           {"signed_download_url", blobs_.url_for(std::move(hit->content))}});
}

Result<std::optional<Hit>> CacheApi::find(std::vector<std::string> keys,
                                          const std::string& version) {
  std::erase(keys, "");
  if (keys.empty() || keys.size() > most_keys) {
    return bad_input("a lookup takes 1 to {} keys", most_keys);
  }
  for (const auto& key : keys) {
    TRY(check_name("key", key));
  }
  TRY(check_name("version", version));
  auto hit = may_read_ ? store_.find(keys, version) : std::nullopt;
  on_lookup_(hit.has_value());
  return hit;
}

Answer CacheApi::reserve(const Value& request, const std::string& ticket,
                         const std::function<Reply(const std::shared_ptr<Upload>&)>& accept) {
  if (!may_write_) return refusal(403, "the forge does not let this job write caches");
  const EntryId id = store_.id_for(request["key"].string(), request["version"].string());
  TRY(check_name("key", id.key));
  TRY(check_name("version", id.version));
  TRY_ASSIGN(const auto upload, store_.begin(id));
  if (!upload) return refusal(409, "a cache entry with this key and version already exists");
  pending_.put(ticket, {id, upload});
  return accept(upload);
}

Result<> CacheApi::commit(const std::string& ticket, const Value& size) {
  TRY_ASSIGN(const Pending begun, pending(ticket));
  // Also after a failure, which would otherwise keep its part of the disk until the job's end.
  pending_.erase(ticket);
  TRY_ASSIGN(Fd archive, begun.upload->finish(static_cast<std::uint64_t>(size.integer())));
  return store_.commit(begun.id, std::move(archive));
}

Result<CacheApi::Pending> CacheApi::pending(const std::string& ticket) {
  auto found = pending_.find(ticket);
  if (!found) return bad_input("this job has no such upload open");
  return std::move(*found);
}

}  // namespace gpu_runner::actions_cache
