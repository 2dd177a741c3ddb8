import os
import sys

with open(os.environ["GITHUB_STEP_SUMMARY"], "a") as summary:
    print(f"Artifacts for {sys.argv[4]}", file=summary)
