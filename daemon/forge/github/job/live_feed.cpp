#include "daemon/forge/github/job/live_feed.hpp"

#include "protocol/http/backoff.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// The official runner's limits.
constexpr std::size_t longest_line = 1024;
constexpr std::size_t most_lines_in_a_message = 100;
constexpr std::size_t most_lines_in_a_flush = 500;
constexpr std::size_t most_queued_lines = 1024;
constexpr Milliseconds flush_interval{250};

constexpr const char* shown_note = "shown";

}  // namespace

LiveFeed::LiveFeed(GitHubCaller caller, const JobAddress& address, const JobServices& services,
                   ReportProgress& saved)
    : caller_(std::move(caller)),
      url_(address.feed_url),
      token_(address.token),
      post_(services.post_live_lines),
      saved_(saved),
      shown_before_(saved.get(shown_note).integer()) {}

void LiveFeed::add(const std::string& step_id, std::int64_t number, std::int64_t place,
                   std::string_view text) {
  if (abandoned_ || text.empty() || place <= shown_before_ || queued_lines_ >= most_queued_lines)
    return;
  const Message* last = queue_.empty() ? nullptr : &queue_.back();
  const bool follows = last != nullptr && last->step_id == step_id &&
                       last->first_number + std::ssize(last->lines) == number &&
                       last->lines.size() < most_lines_in_a_message;
  if (!follows) queue_.push_back({step_id, number});
  const std::string_view shown = utf8_prefix(text, longest_line);
  queue_.back().lines.emplace_back(std::string(shown) + (shown.size() < text.size() ? "..." : ""));
  queue_.back().last_place = place;
  ++queued_lines_;
}

void LiveFeed::finish() {
  finished_ = true;
  finishing_.notify();
}

void LiveFeed::abandon() {
  queue_.clear();
  queued_lines_ = 0;
  abandoned_ = true;
  finish();
}

Task<> LiveFeed::run() {
  if (url_.empty() && !post_) co_return;
  // A job that ends before the first flush is spared the connection: its stored log follows at
  // once.
  if (!finished_) co_await finishing_.wait_for(flush_interval);
  if (finished_) co_return;
  Backoff backoff(flush_interval, std::chrono::minutes(10));
  for (bool last_round = false; !last_round;) {
    last_round = finished_;
    if (last_round && queue_.empty()) break;
    bool working = co_await connect();
    if (working) working = co_await flush();
    if (working) backoff.reset();
    if (!working) socket_.reset();
    if (!finished_) co_await finishing_.wait_for(working ? flush_interval : backoff.next());
  }
  if (socket_) co_await socket_->close(std::chrono::seconds(1));
  socket_.reset();
}

Task<bool> LiveFeed::connect() {
  if (socket_) {
    const auto alive = co_await socket_->keep_alive();
    if (!alive) socket_.reset();
  }
  if (socket_ || url_.empty()) co_return true;
  const HttpRequest request{
      .url = url_,
      .headers = {{"Authorization", "Bearer " + token_}, {"User-Agent", caller_.user_agent()}}};
  auto opened = co_await WebSocket::open(caller_.http(), request);
  if (opened) socket_.emplace(std::move(*opened));
  // Where lines can be posted instead, the WebSocket is not tried again.
  if (!opened && post_) url_.clear();
  co_return socket_ || post_;
}

std::vector<LiveFeed::Message> LiveFeed::take_batch() {
  std::vector<Message> batch;
  for (std::size_t lines = 0; !queue_.empty() && (finished_ || lines < most_lines_in_a_flush);) {
    const Message& message = batch.emplace_back(std::move(queue_.front()));
    queue_.pop_front();
    queued_lines_ -= message.lines.size();
    lines += message.lines.size();
  }
  return batch;
}

// Lines count as shown before they leave: a batch that fails or is cut short may have arrived.
Task<bool> LiveFeed::flush() {
  const std::vector<Message> batch = take_batch();
  if (batch.empty()) co_return true;
  saved_.set(shown_note, batch.back().last_place);
  co_await saved_.flush();
  for (const Message& message : batch) {
    if (abandoned_) break;
    const Value body = Object{{"count", message.lines.size()},
                              {"value", message.lines},
                              {"stepId", message.step_id},
                              {"startLine", message.first_number}};
    const bool taken = co_await send(body);
    if (!taken) co_return false;
  }
  co_return true;
}

Task<bool> LiveFeed::send(Value message) {
  if (socket_) {
    const auto sent = co_await socket_->send_text(to_json(message));
    co_return sent.has_value();
  }
  const auto posted = co_await post_(message);
  co_return posted.has_value();
}

}  // namespace gpu_runner
