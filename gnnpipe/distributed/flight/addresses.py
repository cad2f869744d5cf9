"""Where a graph service listens."""

import ipaddress
from typing import NamedTuple
from urllib.parse import urlsplit

DEFAULT_PORT = 8815


class Address(NamedTuple):
    host: str
    port: int
    tls: bool

    @classmethod
    def parse(cls, text: str) -> "Address":
        """From "host:port", "grpc://host:port" or "grpc+tls://host:port".

        >>> print(Address.parse("localhost"), Address.parse("grpc+tls://[::1]:80"))
        grpc://localhost:8815 grpc+tls://[::1]:80
        """
        try:
            parts = urlsplit(text if "://" in text else "grpc://" + text)
            if parts.scheme in ("grpc", "grpc+tls") and parts.hostname and not (parts.path or parts.username):
                return cls(parts.hostname, DEFAULT_PORT if parts.port is None else parts.port, parts.scheme != "grpc")
        except (TypeError, ValueError):
            pass
        raise ValueError(f"address must be like 'localhost:8815' or 'grpc+tls://host:8815', not {text!r}")

    @property
    def is_loopback(self) -> bool:
        """No name is looked up: what it leads to could change."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'grpc+tls' if self.tls else 'grpc'}://{host}:{self.port}"
