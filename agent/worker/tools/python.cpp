#include "agent/worker/tools/python.hpp"

#include <algorithm>
#include <mutex>
#include <system_error>

#include "agent/worker/tools/version_range.hpp"
#include "config/load.hpp"
#include "support/text.hpp"

namespace gpu_runner::tools {
namespace {

constexpr std::string_view freethreaded_suffix = "-freethreaded";

// A build names the folder and the compilers that it was made with, which extensions would then be
// built with too. Its first run is also the proof that it runs here.
constexpr const char* settle_script = R"py(
import glob, os, pprint, re, runpy, subprocess, sys
os.chdir(sys.prefix)

def moved(text):
    return re.sub(r"""(^|[\s='"]|-[IL])/install(?=[/\s'"]|$)""",
                  lambda found: found.group(1) + sys.prefix, text)

def rewrite(path, change):
    with open(path, encoding="utf-8") as file:
        text = change(file.read())
    with open(path, "w", encoding="utf-8") as file:
        file.write(text)

for path in glob.glob("lib/python3*/_sysconfigdata_*.py"):
    values = runpy.run_path(path)["build_time_vars"]
    values = {key: moved(each) if isinstance(each, str) else each for key, each in values.items()}
    for key in ("CC", "CXX", "LDSHARED", "BLDSHARED", "LDCXXSHARED", "LINKCC"):
        tool, _, flags = values.get(key, "").partition(" ")
        values[key] = (("c++ " if "++" in tool else "cc ") + flags).strip()
    values["AR"] = "ar"
    rewrite(path, lambda _: "build_time_vars = " + pprint.pformat(values, width=10**6) + "\n")
for path in glob.glob("lib/pkgconfig/*.pc"):
    rewrite(path, moved)

# Its OpenSSL looks in /etc/ssl, where RHEL 8 has nothing under the usual names.
bundle = "/etc/pki/tls/cert.pem"
if os.path.exists(bundle) and not os.path.exists("/etc/ssl/cert.pem"):
    for path in glob.glob("lib/python3*/ssl.py"):
        rewrite(path, lambda text: text + "\nos.environ.setdefault('SSL_CERT_FILE', %r)\n" % bundle)

# As in GitHub's builds.
for link, target in (("python", "bin/python3"), ("bin/python", "python3")):
    if not os.path.lexists(link):
        os.symlink(target, link)
# What this compiles is kept for later jobs.
sys.exit(subprocess.call([sys.executable, "-Im", "pip", "install", "-h"], stdout=subprocess.DEVNULL))
)py";

bool is_set(const Value& input) {
  return equals_ignoring_case(trim(input.string()), "true");
}

std::vector<std::string> lines_of(std::string_view text) {
  std::vector<std::string> lines;
  for (const auto& line : split(replace_all(without_bom(text), "\r", "\n"), '\n')) {
    if (!trim(line).empty() && !trim(line).starts_with('#')) lines.emplace_back(trim(line));
  }
  return lines;
}

std::vector<std::string> versions_in_file(const std::string& name, const fs::path& workspace) {
  const std::string text = read_regular_file(workspace / name, mib).value_or("");
  const auto either = [&](std::string_view key, std::string_view other) {
    const std::string found = find_toml_text(text, key);
    return lines_of(replace_all(found.empty() ? find_toml_text(text, other) : found, ",", " "));
  };
  if (name.ends_with(".toml"))
    return either("project.requires-python", "tool.poetry.dependencies.python");
  if (contains(name, "Pipfile"))
    return either("requires.python_full_version", "requires.python_version");
  auto lines = lines_of(text);
  if (!contains(name, ".tool-versions")) {
    // pyenv may name an environment after the version.
    return texts_of(lines, [](const std::string& line) { return line.substr(0, line.find('/')); });
  }
  for (std::string_view line : lines) {
    if (take_bytes(line, 6) == "python" && !contains(trim(line), " ")) return lines_of(line);
  }
  return {};
}

bool remove_suffix(std::string& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.resize(text.size() - suffix.size());
  return true;
}

class PythonInstaller {
 public:
  explicit PythonInstaller(const PythonStep& step) : step_(step) {}

  [[nodiscard]] bool is_on_ubuntu() const {
    return run({"/bin/sh", "-c", R"(. /etc/os-release && test "$ID" = ubuntu)"}).has_value();
  }

  // The error is bad_input unless the node is at fault.
  [[nodiscard]] Result<> provide(const WantedPython& wanted) const {
    TRY_ASSIGN(const fs::path pythons, find_folder());
    const std::string own = to_lower(step_.facts.contexts()["runner"]["arch"].string());
    std::string asked(trim(step_.inputs["architecture"].string()));
    remove_suffix(asked, freethreaded_suffix);
    if (asked.empty()) asked = own;
    const std::string arch = asked + std::string(wanted.is_freethreaded ? freethreaded_suffix : "");
    const auto marker = [&](const std::string& version) {
      return pythons / version / (arch + std::string(marker_suffix));
    };
    auto installed = list_folder(pythons);
    std::erase_if(installed, [&](const auto& version) { return !path_exists(marker(version)); });
    if (!is_set(step_.inputs["check-latest"]) && !highest_in_range(installed, wanted.range).empty())
      return {};
    if (asked != own) return bad_input("the node is {}, and `architecture` is {}", own, asked);

    const std::string flavour = fmt::format("{}{}", wanted.is_freethreaded ? "+freethreaded" : "",
                                            step_.place.uses_musl() ? "+musl" : "");
    TRY_ASSIGN(const std::string version, choose(wanted.range, flavour));
    if (path_exists(marker(version))) return {};
    TRY_ASSIGN(const StoreItem build, fetch(version + flavour));
    step_.log.say(
        fmt::format("GitHub's builds of Python are for Ubuntu, so the runner provides {} ({}) of "
                    "python-build-standalone.",
                    version, arch));
    const fs::path folder = pythons / version / arch;
    step_.tool_cache.begin_program();
    auto done = install(build.folder / build.details["folder"].string(), folder).and_then([&] {
      return write_file(marker(version), "");
    });
    if (!done) std::ignore = remove_tree(folder);
    step_.tool_cache.end_program(done ? Outcome::success : Outcome::failure, step_.log);
    return done;
  }

 private:
  // Where the action will look, as the worker sees it.
  [[nodiscard]] Result<fs::path> find_folder() const {
    Environment variables = step_.environment;
    const std::string chosen(trim(variables["AGENT_TOOLSDIRECTORY"]));
    const auto to_job = step_.place.paths().from_container;
    if (!to_job)
      return fs::path(chosen.empty() ? variables["RUNNER_TOOL_CACHE"] : chosen) / "Python";
    if (chosen.empty()) return step_.facts.paths().tool_cache() / "Python";
    if (const auto outside = to_job(chosen)) return *outside / "Python";
    return bad_input("AGENT_TOOLSDIRECTORY is a folder of the container alone; unset it");
  }

  [[nodiscard]] Result<StoreItem> fetch(const std::string& build) const {
    const ActionsSettings& settings = step_.facts.spec().actions;
    const StoreRequest request{.kind = StoreRequest::Kind::python,
                               .url = settings.python_index,
                               .ref = build,
                               .path = settings.python_mirror};
    return step_.store.fetch(request, step_.fetching.progress, step_.fetching.should_stop);
  }

  [[nodiscard]] Result<std::string> choose(const std::string& range,
                                           const std::string& flavour) const {
    TRY_ASSIGN(const StoreItem list, fetch(""));
    std::vector<std::string> versions;
    for (const auto& build : list.details["builds"].strings()) {
      const std::string version = build.substr(0, build.find('+'));
      if (build == version + flavour) versions.push_back(version);
    }
    std::string chosen = highest_in_range(versions, range);
    if (!chosen.empty()) return chosen;
    std::vector<std::string> newest;
    for (std::string version = highest_in_range(versions, "*"); !version.empty();) {
      newest.push_back(version);
      version = highest_in_range(versions, "<" + version.substr(0, version.rfind('.')));
    }
    return bad_input(
        "python-build-standalone has no such build. The newest of each series are: {}. Ask for one "
        "of those, or run the job in an Ubuntu container",
        newest.empty() ? "none" : join(newest, ", "));
  }

  [[nodiscard]] Result<> install(const fs::path& build, const fs::path& folder) const {
    TRY(remove_tree(folder));
    TRY(make_folders(folder.parent_path()));
    std::error_code error;
    fs::copy(build, folder, fs::copy_options::recursive | fs::copy_options::copy_symlinks, error);
    if (error) return fail("cannot copy it to {}: {}", folder.string(), error.message());
    const auto settled = run({folder / "bin/python3", "-I", "-c", settle_script});
    if (settled) return {};
    return bad_input("it does not run on this system, which needs glibc 2.17 or musl: {}",
                     settled.error().message);
  }

  // The error is what it has printed.
  [[nodiscard]] Result<> run(std::vector<std::string> arguments) const {
    const Command command{std::move(arguments), step_.place.environment(),
                          step_.facts.paths().workspace()};
    std::string output;
    const OutputSink keep = [&](std::string_view bytes) {
      if (output.size() < 4 * kib) output += bytes;
    };
    TRY_ASSIGN(const int status, step_.place.run(command, keep, step_.fetching.should_stop));
    return status == 0 ? Result<>() : fail("exit code {}. {}", status, trim(output));
  }

  const PythonStep& step_;
};

}  // namespace

bool is_setup_python(const ActionReference& reference) {
  return reference.kind == ActionReference::Kind::remote && reference.path.empty() &&
         equals_ignoring_case(reference.repository, "actions/setup-python");
}

std::vector<WantedPython> wanted_pythons(const Object& inputs, const fs::path& workspace) {
  auto versions = lines_of(inputs["python-version"].string());
  if (versions.empty()) {
    const std::string file(trim(inputs["python-version-file"].string()));
    versions = versions_in_file(file.empty() ? ".python-version" : file, workspace);
  }
  std::vector<WantedPython> wanted;
  for (std::string& version : versions) {
    if (version.starts_with("pypy") || version.starts_with("graalpy")) continue;
    const bool takes_stages = remove_suffix(version, "-dev") || is_set(inputs["allow-prereleases"]);
    const bool is_freethreaded =
        (version != "latest" && remove_suffix(version, "t")) || is_set(inputs["freethreaded"]) ||
        trim(inputs["architecture"].string()).ends_with(freethreaded_suffix);
    if (takes_stages && is_version(version + ".0")) version = fmt::format("~{}.0-0", version);
    wanted.push_back({version, is_freethreaded});
  }
  return wanted;
}

bool provide_pythons(const PythonStep& step) {
  const PythonInstaller installer(step);
  const auto all = wanted_pythons(step.inputs, step.facts.paths().workspace());
  if (all.empty() || installer.is_on_ubuntu()) return true;
  // Background steps may want the same version.
  static std::mutex turn;
  const std::lock_guard held(turn);
  bool is_node_well = true;
  for (const WantedPython& wanted : all) {
    const auto provided = installer.provide(wanted);
    if (provided || step.fetching.should_stop()) continue;
    step.log.warning(fmt::format("The runner cannot provide {}Python {} for this system: {}.",
                                 wanted.is_freethreaded ? "a free-threaded " : "", wanted.range,
                                 provided.error().message));
    is_node_well = is_node_well && provided.error().kind == ErrorKind::bad_input;
  }
  return is_node_well;
}

}  // namespace gpu_runner::tools
