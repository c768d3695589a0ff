"""The command to run in an outage when the settings file cannot be used."""

import os
import shlex

from shiftbook.errors import UnusableSettingsFile

_OUTAGE_COMMANDS = (["status"], ["recover"], *(["incident", verb] for verb in ("start", "extend", "fence", "end")))


def advice_for(error: UnusableSettingsFile, arguments: list[str]) -> str:
    """Returns the same command with no settings file. Empty for a command that can wait until the file is fixed."""
    if not any(arguments[: len(command)] == command for command in _OUTAGE_COMMANDS):
        return ""
    dropped = ("--config", "--cluster") if error.is_a_fleet else ("--config",)  # a fleet's name need not be EKS's
    kept, words = list[str](), iter(arguments)
    for word in words:
        if word in dropped:
            next(words, None)
        elif word != "--all" and word.partition("=")[0] not in dropped:
            kept.append(word)
    for key, placeholder in (("cluster", "EKS_CLUSTER_NAME"), ("region", "REGION")):
        if not any(word.partition("=")[0] == f"--{key}" for word in kept):
            kept += [f"--{key}", error.apparent.get(key, placeholder)]
    return (
        "If you cannot fix the file now, the command below works without it, for one cluster. The command uses the "
        "default settings and this shell's AWS credentials. So it ignores the file's profile, role, never_shift and "
        "[hold], and does not check the file's alarms or evidence queries.\n"
        f"  {shlex.join(['shiftbook', *kept, '--config', os.devnull])}"
    )
