"""Installs one conda-forge package: install_with_rattler.py PREFIX NAME=VERSION [--no-deps]."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def main(prefix: str, spec: str, *flags: str) -> None:
    records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
    if "--no-deps" in flags:
        records = [r for r in records if r.name.normalized == spec.partition("=")[0]]
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
    # The library's threads can crash an interpreter that shuts down in the usual way.
    os._exit(0)
