// Both ends of the line on which the worker asks the supervisor for an entry of the store.
//
// A request holds a token, so the supervisor gets only a socket, from which the process that it
// forks reads the request. That is one message with a second socket attached. The answer comes on
// this one as lines of JSON, and closing it withdraws the request. A delivery's files are sent on
// it too.
#pragma once

#include "agent/common/mirrors/request.hpp"

namespace gpu_runner {

struct StoreChannel {
  Fd job_end;
  Fd supervisor_end;
};

[[nodiscard]] Result<StoreChannel> make_store_channel();

// Several threads may fetch at once.
class StoreClient final : public Store {
 public:
  explicit StoreClient(Fd channel) : channel_(std::move(channel)) {}

  Result<StoreItem> fetch(const StoreRequest& request, const Progress& progress,
                          const StopCheck& should_stop) override;

 private:
  Fd channel_;
};

// For the supervisor.
[[nodiscard]] Result<StoreRequest> decode_store_request(std::string_view text);

// For the process that delivers: sets `delivery.files`, and gives their owners.
[[nodiscard]] Result<std::vector<Fd>> receive_files(const Fd& answer, MirrorDelivery& delivery);

}  // namespace gpu_runner
