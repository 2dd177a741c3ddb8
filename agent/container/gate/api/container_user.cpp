#include "agent/container/gate/api/container_user.hpp"

#include "agent/container/gate/images/archives.hpp"
#include "support/text.hpp"

namespace gpu_runner::gate {
namespace {

// An image's files can be read only from a container, which need never start.
Answer<Accounts> read_accounts(const Gate& gate, const std::string& image_id) {
  const Object body{{"Image", image_id},
                    {"User", "0"},
                    {"Entrypoint", Array(1, "none")},
                    {"Labels", gate.labels({})},
                    {"HostConfig", Object{{"NetworkMode", "none"}}}};
  TRY_ASSIGN(const Value made, gate.engine.call("POST", "/containers/create", body));
  const std::string path = "/containers/" + made["Id"].string();
  const auto read = [&](const char* file) {
    const auto answer = gate.engine.fetch("GET", with_query(path + "/archive", {{"path", file}}));
    return first_file_of(answer.value_or(HttpResponse()).body);
  };
  Accounts accounts{read("/etc/passwd"), read("/etc/group")};
  TRY(gate.engine.call("DELETE", path + "?v=1"));
  return accounts;
}

Answer<Accounts> accounts_of(Gate& gate, const std::string& image_id) {
  if (const auto held = gate.holdings.lock(); held->accounts.contains(image_id)) {
    return held->accounts.at(image_id);
  }
  TRY_ASSIGN(Accounts accounts, read_accounts(gate, image_id));
  gate.holdings.lock()->accounts[image_id] = accounts;
  return accounts;
}

uid_t number(std::string_view digits) {
  return static_cast<uid_t>(parse_integer(digits).value_or(0));
}

// The third and fourth field of the line for this name or number.
User look_up(const std::string& table, const std::string& key) {
  for (const auto& line : split(table, '\n')) {
    const auto fields = split(line, ':');
    if (fields.size() < 4 || (fields[0] != key && fields[2] != key)) continue;
    return {number(fields[2]), number(fields[3])};
  }
  return {number(key), 0};
}

}  // namespace

Answer<User> find_user(Gate& gate, const std::string& image_id, const std::string& user) {
  if (user.empty() || user == "root" || user == "0") return User();
  const auto parts = split(user, ':');
  const bool has_group = parts.size() > 1;
  if (has_group && parse_integer(parts[0]) && parse_integer(parts[1])) {
    return User{number(parts[0]), number(parts[1])};
  }
  TRY_ASSIGN(const Accounts accounts, accounts_of(gate, image_id));
  User found = look_up(accounts.passwd, parts[0]);
  if (has_group) found.gid = look_up(accounts.group, parts[1]).uid;
  return found;
}

}  // namespace gpu_runner::gate
