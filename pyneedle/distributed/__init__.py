"""Data-parallel training over MPI. MPI is imported and started at the first call."""

from pyneedle.distributed.checkpoints import load_checkpoint, save_checkpoint
from pyneedle.distributed.loader import ShardedLoader
from pyneedle.distributed.parallel import DataParallel
from pyneedle.distributed.world import barrier, broadcast, gather, rank, size
from pyneedle.errors import DistributedError
from pyneedle.runtime import launcher

__all__ = [
    "DataParallel",
    "DistributedError",
    "ShardedLoader",
    "barrier",
    "broadcast",
    "gather",
    "load_checkpoint",
    "rank",
    "save_checkpoint",
    "size",
]

# A rank may fail before its first call, while the others already wait for it.
if launcher.started_several():
    launcher.end_job_on_error()
