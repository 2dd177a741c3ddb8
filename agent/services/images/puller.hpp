// Fills the store through an engine that starts for one image, as root of the store's ids only.
#pragma once

#include "agent/common/engine/client.hpp"
#include "agent/common/engine/image_store.hpp"
#include "agent/engine/instance.hpp"
#include "protocol/http/node_network.hpp"

namespace gpu_runner::engine {

// One at a time.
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

// Fails unless a small image comes unchanged through a store in `scratch`.
[[nodiscard]] Result<> try_sample(const Program& program, const fs::path& scratch);

}  // namespace gpu_runner::engine
