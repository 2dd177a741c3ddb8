// Usage: fuzz_replay FOLDER. Runs each target on the files in FOLDER/TARGET/, without libFuzzer.
#include <cstdio>
#include <cstdlib>

#include "support/files.hpp"
#include "tests/fuzz/harness/target.hpp"

int main(int count, char** arguments) {
  using namespace gpu_runner;
  fuzz::require(count == 2, "the one argument is the folder of seeds");
  const fs::path seeds = arguments[1];
  fuzz::require(list_folder(seeds).size() == fuzz::targets().size(), "one folder for each target");
  for (const auto& [target, run] : fuzz::targets()) {
    const auto names = list_folder(seeds / target);
    fuzz::require(!names.empty(), target + " has seeds");
    for (const auto& name : names) {
      fmt::print(stderr, "{}/{}\n", target, name);
      run(fuzz::must(read_file(seeds / target / name)));
    }
  }
  return EXIT_SUCCESS;
}
