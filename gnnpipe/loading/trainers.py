"""Lets Lightning, Fabric and Accelerate share out a loader, where they would share out a `DataLoader`.

They have no hook for that, and would rebuild a subclass of `DataLoader` without our threads and order. All they ask of
another loader is whether it is one, which `isinstance` answers through `__class__`. So that looks at who is asking.
"""

import sys
from types import FrameType

from torch.utils.data import DataLoader, DistributedSampler

_PACKAGES = ("lightning", "pytorch_lightning", "lightning_fabric", "accelerate")


class Shareable:
    sampler: object
    _run: object = None  # True, or the state of a Trainer, which shares this loader out only until it stops

    @property
    def is_shared_by_trainer(self) -> bool:
        return self._run is not None and not getattr(self._run, "stopped", False)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        caller: FrameType | None = sys._getframe(1)
        while caller is not None and caller.f_globals.get("__name__", "").partition(".")[0] in _PACKAGES:
            function, given = caller.f_code.co_name, caller.f_locals
            if function == "_process_dataloader":  # Lightning's Trainer
                trainer = given["trainer"]
                shares = trainer.distributed_sampler_kwargs and trainer._accelerator_connector.use_distributed_sampler
                self._run = trainer.state if shares else None
            elif function == "prepare":  # Accelerate
                self._run = True
            elif function == "setup_dataloaders":  # Fabric, which refuses all but a DataLoader
                shares = given["use_distributed_sampler"] and given["self"].world_size > 1
                self._run = True if shares else None
                # It wraps one that has this sampler as it is, and its epochs from 0 do not undo a resumed place.
                self.sampler = DistributedSampler((), 1, 0)  # type: ignore[arg-type]
                return DataLoader
            caller = caller.f_back
        return type(self)
