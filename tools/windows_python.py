"""Install conda-forge's CPython for Windows into a directory, on any host.

python tools/windows_python.py DIRECTORY
"""

import asyncio
import sys

import rattler


async def install(directory):
    platforms = ["win-64", "noarch"]
    records = await rattler.solve(["conda-forge"], ["python=3.11"], platforms=platforms)
    await rattler.install(records, directory, platform=rattler.Platform("win-64"))


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1]))
