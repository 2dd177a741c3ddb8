"""Folders that the host mounts at their first use, on a kernel that has autofs."""

import re
import shutil
import subprocess

from fixtures.job import workflow_of
from fixtures.sanitizers import not_with_sanitizers
from fixtures.support import write_files
from fixtures.vm import boot, kernel

pytestmark = not_with_sanitizers("no report leaves the machine")

# Serves /home/net/NAME from /exports/NAME, through the kernel's real protocol.
AUTOMOUNTER = r"""
#include <fcntl.h>
#include <linux/auto_fs.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>
int main(void) {
  int requests[2];
  char text[300];
  struct autofs_v5_packet asked;
  if (setsid() < 0 || pipe(requests) != 0) return 1;
  sprintf(text, "fd=%d,minproto=5,maxproto=5,indirect", requests[1]);
  if (mount("map", "/home/net", "autofs", 0, text) != 0 || chdir("/home/net") != 0) return 1;
  if (fork() != 0) return 0;
  const int root = open(".", O_RDONLY);
  while (read(requests[0], &asked, sizeof asked) > 0) {
    sprintf(text, "/exports/%s", asked.name);
    const int failed = mkdir(asked.name, 0755) == 0 && mount(text, asked.name, "", MS_BIND, "");
    ioctl(root, failed ? AUTOFS_IOC_FAIL : AUTOFS_IOC_READY, asked.wait_queue_token);
  }
}
"""

SETTINGS = """
    sandbox.expose = ["/home/net"]
    [[pool]]
    name = "cpu"
    network = "host"
    volumes = ["data"]
    [[volume]]
    name = "data"
    path = "/home/data"
    source = "/home"
"""

STEPS = """
    - run: |
        echo "[[$(cat /home/net/tools/file 2>&1)]]"
        echo "[[$(cat /home/data/net/models/file 2>&1)]]"
        echo "[[$(touch /home/data/new 2>&1)]]"
"""

SCRIPT = """
    mount --make-rshared /; mkdir /home/net; chmod 777 /home; insmod /autofs4.ko; /automounter
    cd /project; gpu-runner run ci.yml
"""


def test_what_the_host_automounts_later_reaches_exposed_folders_and_volumes(runner, scratch):
    (module,) = kernel().parent.glob("modules/*/kernel/fs/autofs/autofs4.ko")
    tree = scratch / "root"
    write_files(tree, {"etc/gpu-runner/config.toml": SETTINGS, "exports/tools/file": "a tool",
                       "exports/models/file": "a model"})
    shutil.copy(module, tree)
    subprocess.run(["gcc", "-static", "-xc", "-", "-o", tree / "automounter"], input=AUTOMOUNTER,
                   text=True, check=True)
    shutil.move(runner.repository({"ci.yml": workflow_of(STEPS)}), tree / "project")
    console = boot(tree, SCRIPT)
    print(console)
    assert re.findall(r"\[\[([^$\n]*)\]\]", console) == [
        "a tool", "a model", "touch: /home/data/new: Read-only file system"]
