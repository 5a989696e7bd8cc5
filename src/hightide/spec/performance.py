"""The settings of the `performance` check."""

from typing import Annotated

from pydantic import Field

from hightide.spec.model import Model
from hightide.spec.values import Amount, Image


class Performance(Model):
    enabled: bool = True
    """Whether slices are measured. `performance: false` is short for turning this off."""
    min_share_of_median: Annotated[Amount, Field(lt=1)] = 0.8
    """A host or slice is slow if it is under this share of its peers' median, twice in a row."""
    min_tflops: Amount | None = None
    """A floor for each TPU chip's bf16 matrix multiplication, in TFLOP/s."""
    min_memory_gbps: Amount | None = None
    """A floor for each TPU chip's memory bandwidth, in GB/s."""
    min_all_reduce_gbps: Amount | None = None
    """A floor for a TPU slice's all-reduce, as bus bandwidth in GB/s."""
    min_all_gather_gbps: Amount | None = None
    """A floor for NCCL's all-gather between two GPU nodes, as bus bandwidth in GB/s."""
    nccl_image: Image | None = None
    """Runs NCCL's `all_gather_perf`. By default, Google's image for the GPU family."""
