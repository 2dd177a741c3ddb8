import subprocess
import sys

result = subprocess.getoutput("build/zoom")
sys.exit(0 if result == "5" else f"2 + 3 gave {result}")
