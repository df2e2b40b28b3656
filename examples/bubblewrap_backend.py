"""A sandbox backend on bubblewrap: `tk.build(model, sandbox=tk.Sandbox(Bubblewrap()))`.

Its network is all or nothing, so it offers no hosts, ports or keys. That suits the embedded agent,
whose model is called from outside. turnkit refuses to start a CLI in it.
"""

import os
import shutil
import tempfile
from contextlib import suppress

from turnkit.process.sandboxes import Plan, SandboxError


class Bubblewrap:
    name = "bubblewrap"

    def enforces(self):
        if not shutil.which("bwrap"):
            raise SandboxError("bubblewrap is not installed: apt-get install bubblewrap")
        return {"files", "network", "processes", "signals"}

    async def open(self, plan: Plan):
        return Bubble(plan)


class Bubble:
    def __init__(self, plan: Plan):
        self.own = tempfile.TemporaryDirectory(prefix="bubblewrap-")
        self.made = []
        self.options = ["--unshare-all", "--cap-drop", "ALL", "--dev", "/dev", "--proc", "/proc"]
        sealed = ["/proc", "/"]
        for index, mount in enumerate(plan.mounts):
            path, own = mount.path, os.path.join(self.own.name, str(index))
            if mount.access == "protected" and not os.path.exists(path):
                # A mount needs a place. OpenCode fails on a folder with a settings file's name.
                make = os.mknod if path.endswith((".json", ".jsonc")) else os.mkdir
                make(path)
                self.made.append(path)
            match mount.access:
                case "read" | "protected":
                    self.options += ["--ro-bind", path, path]
                case "write":
                    self.options += ["--bind", path, path]
                case "link":
                    self.options += ["--symlink", os.fsdecode(mount.content), path]
                case "copy":
                    with open(own, "wb") as file:
                        file.write(mount.content)
                    self.options += ["--bind", own, path]
                case "hidden" if os.path.isfile(path):
                    os.mknod(own, 0)
                    self.options += ["--ro-bind", own, path]
                case "hidden":
                    self.options += ["--tmpfs", path]
                    sealed.append(path)
                case "temporary":
                    os.mkdir(own)
                    self.options += ["--bind", own, path]
        for path in sealed:  # Last, as the mounts below them needed places.
            self.options += ["--remount-ro", path]

    def wrap(self, argv, cwd, env):
        # The loader's variables would act on bwrap itself, before anything is confined.
        late = {name: value for name, value in env.items() if name.startswith("LD_")}
        settings = [word for pair in late.items() for word in ("--setenv", *pair)]
        command = [shutil.which("bwrap"), *self.options, *settings, "--chdir", cwd, "--", *argv]
        return command, {name: value for name, value in env.items() if name not in late}

    def refused_hosts(self):
        return []

    async def close(self):
        # Right only while one sandbox at a time has the workspace, and none of its programs runs.
        for path in self.made:
            with suppress(OSError):  # What the user has put there meanwhile stays.
                if os.path.isdir(path):
                    os.rmdir(path)
                elif not os.path.getsize(path):
                    os.unlink(path)
        self.own.cleanup()
