import atexit
import gc
import os
import sys
from contextlib import suppress
from pathlib import Path


def main() -> None:
    # Imports make no garbage, and looking for it among them delays an incident's shift by a tenth.
    gc.set_threshold(100_000)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # or pydantic searches every installed package
    atexit.register(gc.freeze)  # Python's last look for garbage would keep the prompt waiting for a second
    if sys.argv[1:3] == ["incident", "start"] and not _may_use_aws_login():
        sys.modules["awscrt"] = None  # type: ignore[assignment]  # a slow import, which only `aws login` needs
    from shiftbook import cli

    cli.main()


def _may_use_aws_login() -> bool:
    with suppress(OSError):
        return b"login_session" in Path(os.environ.get("AWS_CONFIG_FILE", "~/.aws/config")).expanduser().read_bytes()
    return False


if __name__ == "__main__":
    main()
