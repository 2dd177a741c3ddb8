import os
import subprocess

subprocess.run(["cmake", "-S", "TheRock", "-B", f"TheRock/{os.environ['BUILD_DIR']}",
                f"-DFAMILIES={os.environ['amdgpu_families']}",
                *os.environ["extra_cmake_options"].split()], check=True)
