"""What a graph service refuses as too large."""

from dataclasses import asdict, dataclass

from gnnpipe.tensors.inputs import as_int


@dataclass(frozen=True)
class Limits:
    """The most that one request may ask for.

    Args:
        max_seeds: seeds, rows that are fetched, or pairs that are looked up.
        max_layers: the length of `fanouts`.
        max_request_bytes: the size of a request, with all its tensors.
        max_reply_bytes: checked before features are gathered, and before a layer is drawn.
    """

    max_seeds: int = 2**22
    max_layers: int = 8
    max_request_bytes: int = 2**27
    max_reply_bytes: int = 2**30

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            as_int(value, name, 1)

    def check(self, name: str, amount: int, what: str) -> None:
        if amount > getattr(self, name):
            raise ValueError(
                f"the request has {amount} {what}, past the server's limit of {getattr(self, name)}; "
                f"ask for less at a time, or raise the server's {name}"
            )

    def check_reply(self, size: int) -> None:
        self.check("max_reply_bytes", size, "bytes in its reply, as estimated")
