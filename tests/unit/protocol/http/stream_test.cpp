#include "protocol/http/stream.hpp"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <array>
#include <thread>

namespace gpu_runner {
namespace {

std::pair<HttpStream, HttpStream> connected() {
  std::array<int, 2> ends{};
  EXPECT_EQ(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  return {HttpStream(Fd(ends[0])), HttpStream(Fd(ends[1]))};
}

HttpStream receiving(std::string_view bytes) {
  auto [sender, receiver] = connected();
  EXPECT_TRUE(send_all(sender.fd(), bytes));
  return std::move(receiver);
}

TEST(HttpStream, CarriesALargeChunkedBodyAndThenAnotherMessage) {
  auto ends = connected();
  const std::string piece(700 * kib, 'x');
  const std::jthread client([&] {
    EXPECT_TRUE(ends.first.write_head({.method = "PUT", .target = "/a"}, std::nullopt));
    EXPECT_TRUE(ends.first.write_piece(piece) && ends.first.write_piece("") &&
                ends.first.write_piece("end") && ends.first.end_body());
    EXPECT_TRUE(ends.first.write({.method = "POST", .target = "/b"}, "unread"));
    EXPECT_TRUE(ends.first.write({"GET", "/c", 0, {{"Connection", "close"}}}, ""));
  });
  HttpStream& server = ends.second;
  EXPECT_EQ(server.read_request().value()->target, "/a");
  EXPECT_EQ(server.body_length(), std::nullopt);
  EXPECT_EQ(server.read_body(mib), piece + "end");
  EXPECT_EQ(server.read_request().value()->method, "POST");
  EXPECT_EQ(server.body_length(), 6U);
  EXPECT_EQ(server.read_request().value()->header("connection"), "close");
  EXPECT_FALSE(server.read_request().value());
}

TEST(HttpStream, ReadsABodyThatEndsWithTheConnection) {
  HttpStream stream = receiving("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n\r\nall of it");
  EXPECT_EQ(stream.read_response("GET").value().status, 200);
  EXPECT_EQ(stream.read_body(kib), "all of it");
}

TEST(HttpStream, HandsOverWhatFollowsAnUpgrade) {
  HttpStream stream = receiving("HTTP/1.1 101 UPGRADED\r\nUpgrade: tcp\r\n\r\nraw");
  EXPECT_EQ(stream.read_response("POST").value().status, 101);
  EXPECT_EQ(stream.take_unread(), "raw");
}

TEST(HttpStream, RefusesWhatIsCutShortOrAmbiguous) {
  for (const std::string_view bytes :
       {"PUT / HTTP/1.1\r\nContent-Length: 9\r\n\r\nshort", "PUT / HTT", "nonsense\r\n\r\n",
        "PUT / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"}) {
    SCOPED_TRACE(bytes);
    HttpStream stream = receiving(bytes);
    EXPECT_FALSE(stream.read_request() && stream.read_body(kib));
  }
}

TEST(HttpStream, WritesNoHeaderThatCouldStartAnother) {
  auto ends = connected();
  EXPECT_FALSE(ends.first.write({.status = 200, .headers = {{"Name", "a\r\nOther: b"}}}, ""));
}

}  // namespace
}  // namespace gpu_runner
