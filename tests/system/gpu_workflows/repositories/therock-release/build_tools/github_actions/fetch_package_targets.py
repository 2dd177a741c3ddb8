import json
import os

targets = [{"amdgpu_family": family, "expect_failure": False}
           for family in os.environ["AMDGPU_FAMILIES"].split(",")]
with open(os.environ["GITHUB_OUTPUT"], "a") as output:
    print(f"package_targets={json.dumps(targets)}", file=output)
