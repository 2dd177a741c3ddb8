// The input is a request to the job's engine socket. Its body is read as the gate's handlers read
// it, but no engine is asked.
#include <sys/socket.h>

#include "agent/container/gate/api/exchange.hpp"
#include "agent/container/gate/images/archives.hpp"
#include "agent/container/gate/images/dockerfile.hpp"
#include "agent/container/gate/images/reference.hpp"
#include "support/text.hpp"
#include "tests/fuzz/harness/sockets.hpp"
#include "tests/fuzz/harness/target.hpp"
#include "tests/fuzz/harness/verdict.hpp"

namespace gpu_runner::fuzz {
namespace {

void check_reference(std::string_view text) {
  const auto reference = gate::parse_reference(text);
  if (!reference) return;
  const std::string full = reference->full();
  require(full.find_first_of("?#% \r\n") == std::string::npos && !contains(full, "/../"),
          "a reference is safe in a URL");
  require_equal(must(gate::parse_reference(full)).full(), full, "an image has one spelling");
  require_equal(must(gate::parse_reference(reference->short_name())).full(), full,
                "the short name means the same image");
}

void check_instruction(std::string_view line) {
  if (line.starts_with("ONBUILD ")) line.remove_prefix(8);
  const auto words = split(line, ' ');
  if (words.size() < 2) return;
  const auto is_chosen = [](std::string_view name) {
    return name == "chosen" || name == "scratch" || name.starts_with("stage-") ||
           parse_integer(name);
  };
  if (to_upper(words[0]) == "FROM") require(is_chosen(words[1]), "FROM names a chosen image");
  for (std::size_t at = 1; at < words.size() && words[at].starts_with("--"); ++at) {
    if (words[0] != "COPY" || !words[at].starts_with("--from=")) continue;
    require(is_chosen(words[at].substr(7)), "COPY names a chosen image");
  }
}

gate::Answer<std::string> rewrite(std::string_view dockerfile) {
  const auto choose = [](const std::string& name) -> gate::Answer<std::string> {
    check_reference(name);
    return "chosen";
  };
  auto rewritten =
      gate::rewrite_dockerfile(dockerfile, {{{"GIVEN", "x"}}, "stage-", "job=1", choose, true});
  for (const std::string& line : split(rewritten.value_or(""), '\n')) {
    check_instruction(line);
  }
  return rewritten;
}

gate::Answer<> build(gate::Exchange& exchange) {
  Connection to_engine = connection_with("", SOCK_STREAM);
  HttpStream engine(std::move(to_engine.server));
  TRY(gate::copy_context(exchange.client(), engine, {"Dockerfile", "rewritten", rewrite}));
  return exchange.reply(200);
}

gate::Answer<> handle(gate::Exchange& exchange) {
  check_reference(exchange.parameter("fromImage"));
  const std::string target = exchange.target("/x", exchange.parameters({"name", "fromImage"}));
  require(target.find_first_of(" \r\n#") == std::string::npos, "a target ends no line");
  if (exchange.path() == "/build") return build(exchange);
  if (exchange.path() == "/Dockerfile") {
    // Without an archive around it, whose checksums would stop most mutations.
    TRY_ASSIGN(const std::string text, exchange.client().read_body(mib));
    TRY(rewrite(text));
    return exchange.reply(200);
  }
  TRY_ASSIGN(const Value body, exchange.json_body());
  check_judgement(body);
  return exchange.reply(200, Object{{"Id", "prefix-1"}});
}

void run(std::string_view input) {
  static const gate::Engine no_engine({}, {});
  Connection connection = connection_with(http_request(input), SOCK_STREAM);
  HttpStream client(std::move(connection.server));
  while (auto head = client.read_request().value_or(std::nullopt)) {
    gate::Exchange exchange(client, std::move(*head), no_engine, "prefix-");
    if (!exchange.finish(handle(exchange))) break;
  }
}

const Target target("gate", run);

}  // namespace
}  // namespace gpu_runner::fuzz
