"""The local Prefect server's password, in a file that only its owner can read. This module does not import Prefect."""

import secrets
from pathlib import Path

from shiftbook.errors import Refused


def password_file(home: Path) -> Path:
    return home / "prefect" / "password"


def create_password(home: Path) -> str:
    """Replaces the password, and returns the new one in Prefect's form, `user:password`."""
    password, path = f"shiftbook:{secrets.token_urlsafe(24)}", password_file(home)
    path.unlink(missing_ok=True)  # an existing file would keep its mode
    path.touch(mode=0o600, exist_ok=False)
    path.write_text(f"{password}\n")
    return password


def read_password(home: Path) -> str:
    path = password_file(home)
    try:
        return path.read_text().strip()
    except OSError as error:
        raise Refused(
            f"Cannot read the local Prefect server's password from {path}: {error.strerror}. Stop the commands that "
            "use the server, such as `serve`, `ui` or a sandbox. The next command starts it with a new password."
        ) from None
