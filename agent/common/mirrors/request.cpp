#include "agent/common/mirrors/request.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "protocol/value/json.hpp"
#include "support/channel.hpp"

namespace gpu_runner {
namespace {

// Gives the socket on which the answer will come.
Result<Fd> send_request(const Fd& channel, const StoreRequest& request) {
  TRY_ASSIGN(SocketPair answer, make_socket_pair(SOCK_STREAM));
  Value delivery;
  if (request.delivery) {
    delivery = Object{{"prefixes", request.delivery->prefixes},
                      {"depth", request.delivery->depth},
                      {"as_clone", request.delivery->as_clone}};
    for (const int file : request.delivery->files) {
      TRY(send_packet(answer.first, "the node's store", "f",
                      Fd(::fcntl(file, F_DUPFD_CLOEXEC, 0))));
    }
  }
  std::string text = to_json(Object{{"kind", static_cast<int>(request.kind)},
                                    {"url", request.url},
                                    {"ref", request.ref},
                                    {"commit", request.commit},
                                    {"token", request.token},
                                    {"path", request.path},
                                    {"repair", request.repair},
                                    {"lfs", request.lfs},
                                    {"delivery", delivery}});
  TRY_ASSIGN(const SocketPair line, make_socket_pair(SOCK_SEQPACKET));
  TRY(send_packet(line.first, "the node's store", std::move(text), answer.second));
  TRY(send_packet(channel, "the node's store", "r", line.second));
  return std::move(answer.first);
}

Result<Value> next_message(const Fd& socket, std::string& buffer, const StopCheck& should_stop) {
  for (;;) {
    if (const auto end = buffer.find('\n'); end != std::string::npos) {
      auto message = parse_json(std::string_view(buffer).substr(0, end), KeyCase::exact);
      buffer.erase(0, end + 1);
      return message;
    }
    if (should_stop && should_stop()) return fail("The download was stopped.");
    pollfd wait{socket.get(), POLLIN};
    if (::poll(&wait, 1, 100) <= 0) continue;
    std::array<char, 65536> block;
    const ssize_t count = ::read(socket.get(), block.data(), block.size());
    if (count <= 0) return fail("the node's store gave no answer");
    buffer.append(block.data(), static_cast<std::size_t>(count));
  }
}

std::optional<MirrorDelivery> decode_delivery(const Value& encoded) {
  if (!encoded.is_object()) return std::nullopt;
  return MirrorDelivery{.prefixes = encoded["prefixes"].strings(),
                        .depth = static_cast<int>(encoded["depth"].integer()),
                        .as_clone = encoded["as_clone"].boolean()};
}

}  // namespace

Result<StoreChannel> make_store_channel() {
  TRY_ASSIGN(SocketPair ends, make_socket_pair(SOCK_SEQPACKET));
  return StoreChannel{std::move(ends.first), std::move(ends.second)};
}

Result<StoreItem> StoreClient::fetch(const StoreRequest& request, const Progress& progress,
                                     const StopCheck& should_stop) {
  TRY_ASSIGN(const Fd socket, send_request(channel_, request));
  std::string buffer;
  Value details;
  for (;;) {
    TRY_ASSIGN(const Value message, next_message(socket, buffer, should_stop));
    if (message["error"].is_string()) return fail("{}", message["error"].string());
    if (message["folder"].is_string()) return StoreItem{message["folder"].string(), details};
    if (!message["progress"].is_string()) {
      details = message["details"];
    } else if (progress) {
      progress(message["progress"].string());
    }
  }
}

Result<StoreRequest> decode_store_request(std::string_view text) {
  const Value request = parse_json(text).value_or(Value());
  const auto kind = request["kind"].integer();
  if (!request.is_object() || kind < 0 || kind >= static_cast<int>(StoreRequest::Kind::tree)) {
    return fail("the request to the store is malformed, or over {} bytes", longest_packet);
  }
  return StoreRequest{.kind = static_cast<StoreRequest::Kind>(kind),
                      .url = request["url"].string(),
                      .ref = request["ref"].string(),
                      .commit = request["commit"].string(),
                      .token = request["token"].string(),
                      .path = request["path"].string(),
                      .repair = request["repair"].boolean(),
                      .lfs = request["lfs"].boolean(),
                      .delivery = decode_delivery(request["delivery"])};
}

Result<std::vector<Fd>> receive_files(const Fd& answer, MirrorDelivery& delivery) {
  std::vector<Fd> files;
  for (int& file : delivery.files) {
    auto packet = receive_packet(answer);
    struct stat status{};
    if (!packet || ::fstat(packet->attached.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
      return fail("the request to the store lacks a file to write to");
    }
    file = packet->attached.get();
    files.push_back(std::move(packet->attached));
  }
  return files;
}

}  // namespace gpu_runner
