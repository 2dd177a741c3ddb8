// An entry on its way from the bucket to the node's disk, which the job reads as it comes.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "agent/services/cache/entries/disk_cache.hpp"
#include "agent/services/cache/s3/bucket.hpp"

namespace gpu_runner::actions_cache {

class Arrival {
 public:
  // Nothing is fetched before the first send(), since a job may only be looking.
  Arrival(Bucket bucket, DiskCache disk, Label label)
      : bucket_(std::move(bucket)), disk_(std::move(disk)), entry_{std::move(label)} {}

  // As Content::send.
  [[nodiscard]] Result<> send(int socket, std::uint64_t offset, std::uint64_t count);

 private:
  [[nodiscard]] Result<> start();
  [[nodiscard]] Result<> fetch(const std::stop_token& stop);
  [[nodiscard]] Result<> wait_for(std::uint64_t size);

  Bucket bucket_;
  DiskCache disk_;
  Entry entry_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t arrived_ = 0;
  bool ended_ = false;
  // Last, so that it has ended before the rest is destroyed.
  std::jthread fetching_;
};

}  // namespace gpu_runner::actions_cache
