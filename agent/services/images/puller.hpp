// Fills the store through an engine that starts for one image, as root of the store's ids only.
#pragma once

#include "agent/common/engine/client.hpp"
#include "agent/common/engine/image_store.hpp"
#include "agent/contract/spec.hpp"
#include "protocol/http/node_network.hpp"

namespace gpu_runner::engine {

// Gets the store as it is mounted for it, and an empty folder there.
using StoreWork = std::function<Result<>(const ImageStore&, const fs::path& scratch)>;

// For root, without threads. Runs `work` in a child with namespaces of its own but the host's
// network, which keeps only the descriptors `kept`. The caller runs `meanwhile`.
[[nodiscard]] Result<> run_in_store(const HostSpec& spec, Kind kind, std::vector<int> kept,
                                    const StoreWork& work,
                                    const std::function<void()>& meanwhile = {});

// For StoreWork, one at a time.
class Puller {
 public:
  Puller(const NodeNetwork& network, const Program& program, ImageStore store,
         const fs::path& folder);

  // The engine starts with these layers of the store, and with `image` if that is set.
  [[nodiscard]] Result<container::Client> start(const Array& layers, StopCheck should_stop,
                                                const Image* image = nullptr);

  // Stops it, and moves the layers of the one image that it was given into the store. They are held
  // while this lives.
  [[nodiscard]] Result<Image> finish();

 private:
  ImageStore store_;
  fs::path folder_;
  Instance instance_;
  EngineRoot root_;
  std::vector<Fd> held_;
};

// A small tar file of names and contents. The name of a folder ends with a slash.
[[nodiscard]] std::string pack(const std::vector<std::pair<std::string, std::string>>& files);

// Gives an engine what `save` has written, and returns its name for the image.
using Upload = std::function<Result<>(const BodySink&)>;
[[nodiscard]] Result<std::string> load_image(const container::Client& client,
                                             const Upload& archive);
[[nodiscard]] Result<> pass_body(HttpStream& from, const BodySink& sink);

}  // namespace gpu_runner::engine
