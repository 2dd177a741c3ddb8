"""Packs what the workflow's earlier steps have brought together."""

import argparse
import os
import pathlib
import subprocess
import sys
import zipfile

import nvidia_cudnn_cu12
import torch

parser = argparse.ArgumentParser()
parser.add_argument("command", choices=["bdist_wheel"])
parser.add_argument("-d", type=pathlib.Path)
parser.add_argument("-k", action="store_true")
parser.add_argument("--plat-name")
options = parser.parse_args()

print("> nvcc", subprocess.getoutput("nvcc --version"), "in", os.environ["CUDA_HOME"])
print("> rename", subprocess.getoutput("rename --version"))
print("> torch", torch.__version__, "cudnn", nvidia_cudnn_cu12.__version__)
print("> python", os.path.relpath(sys.executable))
print("> architectures", os.environ["TORCH_CUDA_ARCH_LIST"])
options.d.mkdir()
name = f"stable_fast-{os.environ['BUILD_VERSION']}-py3-none-{options.plat_name}.whl"
with zipfile.ZipFile(options.d / name, "w") as wheel:
    for header in ("third_party/cutlass/cutlass.h", "third_party/cutlass/tools/util/util.h"):
        wheel.write(header)
