#include "agent/supervisor/engine/proof.hpp"

#include <sys/stat.h>

#include "agent/services/images/puller.hpp"
#include "agent/supervisor/engine/confinement.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner::engine {
namespace {

// Emptied by a boot, and so by a new kernel.
constexpr std::string_view proofs_folder = "/run/gpu-runner-proofs";
constexpr const char* sample_name = "localhost/proof:1";

// Its second layer deletes a file and replaces a folder. Engines mark these in several ways, and
// with the wrong one the old files come back without any error.
std::string sample() {
  const std::string lower = pack({{"x/", ""},
                                  {"x/kept", "kept-text"},
                                  {"x/old", "old-text"},
                                  {"x/y/", ""},
                                  {"x/y/a", "old-text"}});
  const std::string upper = pack({{"x/", ""},
                                  {"x/.wh.old", ""},
                                  {"x/y/", ""},
                                  {"x/y/.wh..wh..opq", ""},
                                  {"x/y/b", "new-text"}});
  const std::vector<std::string> layers{"sha256:" + sha256_hex(lower),
                                        "sha256:" + sha256_hex(upper)};
  const Object config{{"os", "linux"},
                      {"created", "2020-01-01T00:00:00Z"},
                      {"config", Object{{"Cmd", Array(1, "none")}}},
                      {"rootfs", Object{{"type", "layers"}, {"diff_ids", layers}}}};
  const Object manifest{{"Config", "config"}, {"Layers", std::vector<std::string>{"1", "2"}}};
  return pack({{"1", lower},
               {"2", upper},
               {"config", to_json(config)},
               {"manifest.json", to_json(Array(1, manifest))}});
}

Result<std::string> fetch(const container::Client& client, const std::string& target) {
  TRY_ASSIGN(auto answer, client.open({.target = target}));
  return answer.stream.read_body(mib);
}

Result<> try_sample(const Program& program, const fs::path& scratch) {
  const StopCheck is_late = [end = container::Clock::now() + std::chrono::minutes(2)] {
    return container::Clock::now() > end;
  };
  const ImageStore store(scratch);
  TRY(make_folders(store.layers()));
  const auto put_in = [&]() -> Result<Image> {
    Puller puller({}, program, store, scratch / "first");
    TRY_ASSIGN(const auto client, puller.start({}, is_late));
    TRY(load_image(client, [](const BodySink& sink) { return sink(sample()); }));
    return puller.finish();
  };
  TRY_ASSIGN(Image image, put_in());
  image.name = sample_name;
  Puller reader({}, program, store, scratch / "second");
  TRY_ASSIGN(const auto client, reader.start(image.layers, is_late, &image));
  const Object request{{"Image", sample_name}, {"HostConfig", Object{{"NetworkMode", "none"}}}};
  TRY(client.post("/containers/create?name=proof", request));
  TRY_ASSIGN(const std::string files, fetch(client, "/containers/proof/archive?path=/x"));
  TRY_ASSIGN(const std::string saved, fetch(client, fmt::format("/images/{}/get", sample_name)));
  if (contains(files, "old-text")) return fail("files that an image has deleted come back");
  if (contains(files, "kept-text") && contains(files, "new-text") && contains(saved, "old-text")) {
    return {};
  }
  return fail("files of an image are missing");
}

Result<> try_sharing(const HostSpec& spec, const Program& program) {
  const auto tried = run_in_store(
      spec, program.kind, {},
      [&](const ImageStore&, const fs::path& scratch) { return try_sample(program, scratch); });
  if (tried) return {};
  return fail("a trial with {} failed ({}); docs/images.md lists the engines that pass",
              program.path.string(), tried.error().message);
}

}  // namespace

Result<> prove_sharing(const HostSpec& spec, const Program& program) {
  struct stat engine{};
  struct stat disk{};
  ::stat(program.path.c_str(), &engine);
  ::stat(spec.state_folder.c_str(), &disk);
  const fs::path proof = fs::path(proofs_folder) /
                         fmt::format("{}-{}-{}", engine.st_ino, engine.st_ctime, disk.st_dev);
  TRY(make_folders(proofs_folder, 0700));
  TRY_ASSIGN(const Fd turn, lock_file(proof.string() + ".lock"));
  if (const auto failure = read_file(proof)) {
    if (failure->empty()) return {};
    if (std::error_code ignored;
        fs::file_time_type::clock::now() - fs::last_write_time(proof, ignored) <
        std::chrono::minutes(1)) {
      return fail("{}", *failure);
    }
  }
  auto tried = try_sharing(spec, program);
  std::ignore = replace_file(proof, tried ? "" : tried.error().message);
  return tried;
}

Result<> check_sharing(HostSpec spec, Proof proof) {
  const auto program = find_engine(spec.containers.engine);
  if (!spec.sandbox.enabled || !program) return {};
  while (!path_exists(spec.state_folder) && spec.state_folder.has_relative_path()) {
    spec.state_folder = spec.state_folder.parent_path();
  }
  const auto checked = [&]() -> Result<> {
    TRY_ASSIGN(const TempFolder folder, TempFolder::make(spec.state_folder));
    spec.state_folder = folder.path();
    TRY(try_mapping(folder.path() / "mounts", make_owner_mapping({}, store_user(spec.sandbox))));
    return proof == Proof::fresh ? try_sharing(spec, *program) : prove_sharing(spec, *program);
  }();
  return checked ? checked : fail("{}", describe_no_sharing(checked.error().message));
}

std::string describe_no_sharing(std::string_view cause) {
  return fmt::format("each job fetches its own images, because the node cannot share them: {}",
                     cause);
}

}  // namespace gpu_runner::engine
