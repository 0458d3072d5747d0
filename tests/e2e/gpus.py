"""A made-up NVIDIA driver."""

import contextlib
import os
import stat
from pathlib import Path

NVIDIA_MAJOR = 195


def uuid(minor: int) -> str:
    return f"GPU-{minor:08x}-1111-2222-3333-0123456789ab"


def nvidia(*minors: int) -> list[str]:
    return [f"/dev/nvidia{minor}" for minor in minors]


class Driver:
    top = Path("/proc/driver/nvidia")

    def __init__(self, afterwards: contextlib.ExitStack) -> None:
        self.afterwards = afterwards

    def add(self, *minors: int, uuid_text: str = "") -> None:
        """The higher its minor number, the earlier a GPU is on the bus."""
        for minor in minors:
            draft = self.top / "draft"
            self.directory(minor).mkdir(parents=True, exist_ok=True)
            draft.write_text(f"Model: \t\t Some GPU\nGPU UUID: \t {uuid_text or uuid(minor)}\n"
                             f"Device Minor: \t {minor}\nGPU Excluded:\t No\n")
            draft.rename(self.directory(minor) / "information")

    def directory(self, minor: int) -> Path:
        return self.top / f"gpus/0000:{255 - minor:02x}:00.0"

    def make_file(self, name: str, major: int, minor: int) -> None:
        file = Path(name)
        file.parent.mkdir(exist_ok=True)
        os.mknod(file, stat.S_IFCHR, os.makedev(major, minor))
        self.afterwards.callback(file.unlink)
        file.chmod(0o666)

    def make_files(self, *minors: int) -> None:
        for file, minor in zip(nvidia(*minors), minors):
            self.make_file(file, NVIDIA_MAJOR, minor)
