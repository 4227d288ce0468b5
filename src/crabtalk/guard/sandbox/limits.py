"""The limits on a sandboxed command, from the settings, and what to say when one is reached."""

import os

from crabtalk.config.schema import SandboxSettings

MEGABYTE = 1 << 20
SHARE_OF_MEMORY = 0.75
DESCRIPTIONS = {
    "memory": ("memory", "max_memory_mb"),
    "processes": ("processes", "max_processes"),
    "written": ("bytes written", "max_written_mb"),
    "temp": ("the size of the temporary folders", "max_temp_mb"),
}


def limits_in(settings: SandboxSettings) -> dict[str, int]:
    """In bytes, but for the number of processes. 0 is no limit."""
    memory_mb = settings.max_memory_mb
    if memory_mb is None:
        installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        memory_mb = int(installed * SHARE_OF_MEMORY) // MEGABYTE
    return {
        "memory": memory_mb * MEGABYTE,
        "processes": settings.max_processes,
        "written": settings.max_written_mb * MEGABYTE,
        "temp": settings.max_temp_mb * MEGABYTE,
    }


def describe_limit(name: str, settings: SandboxSettings) -> str:
    what, setting = DESCRIPTIONS[name]
    value = limits_in(settings)[name]
    amount = f"{value:,}" if name == "processes" else f"{value // MEGABYTE:,} MB"
    return (
        f"[The sandbox stopped this at its limit on {what}, {amount}. "
        f"The user can raise [sandbox] {setting} in config.toml.]"
    )
