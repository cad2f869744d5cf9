"""The secret that a client shows. A server that is given none makes one, in a file that only its user can read."""

import os
import secrets
import socket
import tempfile
from pathlib import Path


def bearer(token: str) -> bytes:
    """The value of the authorization header."""
    if not (isinstance(token, str) and token and all("!" <= letter <= "~" for letter in token)):
        raise ValueError("token must be a string of printable ASCII without spaces; secrets.token_urlsafe() makes one")
    return f"Bearer {token}".encode()


def token_file(port: int) -> Path:
    # Machines may share a home folder.
    return Path.home() / ".cache" / "gnnpipe" / f"{socket.gethostname()}-{port}.token"


def publish_token(port: int) -> str:
    """A new one for each server, so that whoever listens on the port after it learns nothing of use."""
    token, path = secrets.token_urlsafe(), token_file(port)
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent)
        with os.fdopen(descriptor, "w") as file:
            file.write(token)
        os.replace(draft, path)
    except OSError as error:
        raise OSError(f"cannot write the server's token ({error}); give both sides a token of your own") from None
    return token


def published_token(port: int) -> str | None:
    try:
        return token_file(port).read_text()
    except OSError:
        return None
