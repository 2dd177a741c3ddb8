#include "agent/git/transport.hpp"

#include <git2/sys/stream.h>

#include <mutex>

#include "agent/git/library.hpp"
#include "protocol/http/blocking.hpp"
#include "support/text.hpp"

namespace gpu_runner::git {
namespace {

constexpr std::chrono::seconds time_to_connect{30};
// A git server sends a sign of life every few seconds, even while it prepares a large pack.
constexpr std::chrono::seconds longest_stall{120};

// A stream's constructor is registered for the whole process, and gets no argument of ours.
thread_local Transport* current = nullptr;

// An upgrade from http to https on the usual ports stays with the same server.
bool is_same_server(const Url& first, const Url& next) {
  const bool upgrade = !first.secure() && first.port == 80 && next.secure() && next.port == 443;
  return next.host == first.host && (next.port == first.port || upgrade);
}

bool may_pass(const HttpError& error) {
  return error.kind != HttpError::Kind::request && error.kind != HttpError::Kind::certificate &&
         error.proxy_status / 100 != 4;
}

}  // namespace

class Transport::Stream : public git_stream {
 public:
  static void register_with_library() {
    start_library();
    git_stream_registration plain{.version = GIT_STREAM_VERSION, .init = create<false>};
    git_stream_register(GIT_STREAM_STANDARD, &plain);
    git_stream_registration secure{.version = GIT_STREAM_VERSION, .init = create<true>};
    git_stream_register(GIT_STREAM_TLS, &secure);
  }

 private:
  Stream(Transport& transport, Url server)
      : git_stream{}, transport_(transport), server_(std::move(server)) {
    version = GIT_STREAM_VERSION;
    encrypted = server_.secure() ? 1 : 0;
    connect = [](git_stream* stream) { return of(stream).open(); };
    read = [](git_stream* stream, void* buffer, std::size_t size) -> ssize_t {
      const auto count = of(stream).connection_.read({static_cast<char*>(buffer), size});
      return count ? static_cast<ssize_t>(*count) : of(stream).report(count.error());
    };
    write = [](git_stream* stream, const char* data, std::size_t size, int) -> ssize_t {
      const auto written = of(stream).connection_.write({data, size});
      return written ? static_cast<ssize_t>(size) : of(stream).report(written.error());
    };
    close = [](git_stream*) { return 0; };
    free = [](git_stream* stream) { delete &of(stream); };
  }

  template <bool Secure>
  static int create(git_stream** out, const char* host, const char* port) {
    if (current == nullptr) return GIT_ERROR;
    const auto number = static_cast<std::uint16_t>(parse_integer(port).value_or(0));
    *out = new Stream(
        *current, {.scheme = Secure ? "https" : "http", .host = to_lower(host), .port = number});
    return 0;
  }

  static Stream& of(git_stream* stream) { return *static_cast<Stream*>(stream); }

  int open() {
    if (transport_.only_server_ && !is_same_server(*transport_.only_server_, server_)) {
      return report({HttpError::Kind::request, "cannot redirect to " + server_.origin()});
    }
    auto opened = connection_.open(server_, transport_.ca_pem_, time_to_connect);
    if (opened) return 0;
    // By these words the job's verdict blames the node's network.
    if (opened.error().kind == HttpError::Kind::timeout) {
      opened.error().message.insert(0, "cannot connect to the git server: ");
    }
    return report(opened.error());
  }

  int report(const HttpError& error) {
    transport_.fault_ = {error.message, may_pass(error)};
    git_error_set_str(GIT_ERROR_NET, error.message.c_str());
    return GIT_ERROR;
  }

  Transport& transport_;
  Url server_;
  BlockingConnection connection_{longest_stall};
};

Transport::Transport(std::string ca_pem, std::optional<Url> only_server)
    : ca_pem_(std::move(ca_pem)), only_server_(std::move(only_server)) {
  static std::once_flag registered;
  std::call_once(registered, Stream::register_with_library);
  current = this;
}

Transport::~Transport() {
  current = nullptr;
}

}  // namespace gpu_runner::git
