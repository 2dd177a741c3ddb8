#include "agent/services/images/puller.hpp"

#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "agent/common/system/mounts.hpp"
#include "agent/engine/transfer.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner::engine {
namespace {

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

}  // namespace

Puller::Puller(const NodeNetwork& network, const Program& program, ImageStore store,
               const fs::path& folder)
    : store_(std::move(store)),
      folder_(folder),
      instance_({.program = program,
                 .purpose = Instance::Purpose::images,
                 .folder = folder,
                 .proxy = network.proxy_variables,
                 .ca_pem = network.ca_pem}),
      root_(program.kind, instance_.data()) {}

Result<container::Client> Puller::start(const Array& layers, StopCheck should_stop,
                                        const Image* image) {
  TRY(make_room_for_engine());
  TRY_ASSIGN(const auto stored, DetachedMount::of(store_.layers(), MountAccess::read_only));
  TRY(stored.attach(folder_ / "stored"));
  TRY(root_.add_layers(layers, folder_ / "stored"));
  if (image != nullptr) TRY(root_.add_image(*image));
  TRY(instance_.start());
  return container::Client(Instance::socket(), std::move(should_stop));
}

Result<Image> Puller::finish() {
  instance_.stop();
  // The engines mount their folders on themselves, and no file can be moved out of a mount.
  for (const char* name : {"overlay2", "overlay", "."}) {
    ::umount2((instance_.data() / name).c_str(), MNT_DETACH);
  }
  TRY_ASSIGN(Image image, root_.read_image());
  TRY_ASSIGN(held_, store_.take(image.layer_ids(), root_, folder_ / "new"));
  return image;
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

}  // namespace gpu_runner::engine
