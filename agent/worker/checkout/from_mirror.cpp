#include "agent/worker/checkout/from_mirror.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "agent/common/mirrors/checksum.hpp"
#include "agent/git/config_file.hpp"
#include "agent/git/library.hpp"
#include "agent/git/refs.hpp"
#include "agent/worker/checkout/git_program.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::array<const char*, MirrorDelivery::count> file_names{"pack", "index", "refs",
                                                                    "shallow"};
constexpr std::size_t largest_table = 1024 * mib;

// A volume may be mounted in the workspace.
Result<> move_file(const fs::path& from, const fs::path& to) {
  if (::rename(from.c_str(), to.c_str()) == 0) return {};
  std::error_code error;
  if (fs::copy_file(from, to, error)) return {};
  return fail("cannot write {}: {}", to.string(), error.message());
}

// git names a pack after the checksum at its end.
Result<std::string> pack_name(const fs::path& pack) {
  TRY_ASSIGN(const Fd file, open_file(pack, O_RDONLY));
  git_oid sum;
  if (::lseek(file.get(), -static_cast<off_t>(git::checksum_size), SEEK_END) < 0 ||
      ::read(file.get(), sum.id, git::checksum_size) < 0) {
    return fail_errno("cannot read {}", pack.string());
  }
  return "pack-" + git::to_text(&sum);
}

Result<> move_objects_in(const fs::path& delivered, const fs::path& git_folder) {
  const auto file = [&](MirrorDelivery::File which) { return delivered / file_names[which]; };
  TRY_ASSIGN(const std::string name, pack_name(file(MirrorDelivery::pack)));
  const fs::path packs = git_folder / "objects/pack";
  TRY(move_file(file(MirrorDelivery::pack), packs / (name + ".pack")));
  TRY(move_file(file(MirrorDelivery::index), packs / (name + ".idx")));
  std::error_code ignored;
  if (fs::is_empty(file(MirrorDelivery::shallow), ignored)) return {};
  return move_file(file(MirrorDelivery::shallow), git_folder / "shallow");
}

// By their names on the server; a commit stands for itself.
git::Refs matches_of(const std::string& source, const git::Refs& delivered) {
  if (git::is_object_id(source)) return {{source, source}};
  if (source.ends_with('*')) {
    return git::refs_starting_with(delivered, source.substr(0, source.size() - 1));
  }
  const auto found = delivered.find(source);
  return found == delivered.end() ? git::Refs() : git::Refs{*found};
}

std::string fetch_head_line(std::string name, const std::string& id, std::string_view url) {
  std::string kind;
  if (git::is_branch_or_tag(name)) {
    const bool is_tag = name.starts_with(git::tag_prefix);
    kind = is_tag ? "tag " : "branch ";
    name.erase(0, (is_tag ? git::tag_prefix : git::branch_prefix).size());
  }
  if (url.ends_with(".git")) url.remove_suffix(std::string_view(".git").size());
  return fmt::format("{}\t\t{}'{}' of {}\n", id, kind, name, url);
}

Result<> record_fetch(const CheckoutTask& task, const CheckoutSettings& settings,
                      const git::Refs& delivered, const Refspecs& refspecs) {
  std::string fetch_head;
  for (const auto& [source, target] : refspecs) {
    std::string updates;
    for (const auto& [name, id] : matches_of(source, delivered)) {
      fetch_head += fetch_head_line(name, id, settings.origin_url);
      if (target.empty()) continue;
      updates += fmt::format("update {} {}\n",
                             target.ends_with('*') ? name_in_workspace(name) : target, id);
    }
    if (updates.empty()) continue;
    const std::string reason =
        fmt::format("{}: storing {}", join(fetch_arguments(settings, refspecs), " "),
                    source.starts_with(git::branch_prefix) ? "head" : "ref");
    TRY(ask_git(task, settings.folder, {"update-ref", "-m", reason, "--stdin"}, updates));
  }
  return write_file(settings.git_folder / "FETCH_HEAD", fetch_head);
}

Result<> record_clone(const CheckoutTask& task, const CheckoutSettings& settings,
                      const git::Refs& delivered, const std::string& default_branch) {
  // A shallow clone asks for one branch, and the tags that come with it are not packed.
  git::Refs packed;
  std::string followed;
  for (const auto& [name, id] : delivered) {
    if (settings.depth > 0 && name.starts_with(git::tag_prefix)) {
      followed += fmt::format("update {} {}\n", name, id);
    } else {
      packed.emplace(name_in_workspace(name), id);
    }
  }
  const fs::path& folder = settings.folder;
  TRY(write_file(settings.git_folder / "packed-refs", git::packed_refs_text(packed)));
  if (!followed.empty()) TRY(ask_git(task, folder, {"update-ref", "--stdin"}, followed));
  const auto tip = delivered.find(default_branch);
  if (tip == delivered.end() || !default_branch.starts_with(git::branch_prefix)) return {};
  const std::string tracking = name_in_workspace(default_branch);
  constexpr std::string_view user = "git@";
  const bool has_user = settings.origin_url.starts_with(user);
  const std::string reason =
      "clone: from " + settings.origin_url.substr(has_user ? user.size() : 0);
  TRY(ask_git(task, folder, {"symbolic-ref", "-m", reason, "refs/remotes/origin/HEAD", tracking}));
  TRY(ask_git(task, folder, {"symbolic-ref", "HEAD", default_branch}));
  TRY(ask_git(task, folder, {"update-ref", "-m", reason, "HEAD", tip->second}));
  const std::string branch = default_branch.substr(git::branch_prefix.size());
  git::ConfigValues values{{fmt::format("branch.{}.remote", branch), "origin"},
                           {fmt::format("branch.{}.merge", branch), default_branch}};
  if (settings.depth > 0) {
    values.emplace_back("remote.origin.fetch", fmt::format("+{}:{}", default_branch, tracking));
  }
  return git::set_config(settings.git_folder / "config", values);
}

}  // namespace

StoreRequest mirror_request(const CheckoutSettings& settings) {
  return {.kind = StoreRequest::Kind::mirror,
          .url = settings.source,
          .ref = settings.ref,
          .commit = settings.commit,
          .token = settings.is_on_server(settings.source) ? settings.token : "",
          .lfs = settings.lfs};
}

Result<Delivered> receive_delivery(const CheckoutTask& task, const CheckoutSettings& settings,
                                   StoreRequest request) {
  MirrorDelivery delivery{.depth = settings.depth, .as_clone = settings.is_submodule()};
  for (const auto& [source, target] : first_refspecs(settings)) {
    if (source.ends_with('*')) delivery.prefixes.push_back(source.substr(0, source.size() - 1));
  }
  TRY_ASSIGN(TempFolder folder, TempFolder::make(task.temp));
  std::array<Fd, MirrorDelivery::count> files;
  for (std::size_t which = 0; which < files.size(); ++which) {
    TRY_ASSIGN(files[which], open_file(folder.path() / file_names[which], O_WRONLY | O_CREAT,
                                       which == MirrorDelivery::shallow ? 0644 : 0444));
    delivery.files[which] = files[which].get();
  }
  request.delivery = std::move(delivery);
  TRY_ASSIGN(StoreItem item, task.store.fetch(request, task.log, task.should_stop));
  return Delivered{std::move(folder), std::move(item)};
}

Result<Target> fetch_delivered(const CheckoutTask& task, CheckoutSettings settings,
                               const Delivered& delivered) {
  const Value& details = delivered.item.details;
  TRY(move_objects_in(delivered.folder.path(), settings.git_folder));
  TRY_ASSIGN(const std::string table,
             read_file(delivered.folder.path() / file_names[MirrorDelivery::refs], largest_table));
  const git::Refs refs = git::parse_packed_refs(table);
  if (settings.is_submodule()) {
    TRY(record_clone(task, settings, refs, details["default_branch"].string()));
    return Target{.commit = settings.commit, .name = settings.commit};
  }
  if (settings.ref.empty() && settings.commit.empty()) settings.ref = details["ref"].string();
  return fetch_target(settings, [&](const Refspecs& refspecs) {
    return record_fetch(task, settings, refs, refspecs);
  });
}

}  // namespace gpu_runner
