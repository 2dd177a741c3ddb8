import argparse
import os
import sys

parser = argparse.ArgumentParser()
parser.add_argument("--release-type", choices=["dev", "nightly", "prerelease"])
parser.add_argument("--prerelease-version")
options = parser.parse_args()
print("> python", sys.executable.removeprefix(os.environ["RUNNER_TOOL_CACHE"]))
with open(os.environ["GITHUB_OUTPUT"], "a") as output:
    print(f"rocm_package_version=7.0.0.{options.release_type}0", file=output)
