"""A trainer without JAX. It logs steps as MaxText does, commits checkpoints as Orbax does, and obeys files in /ckpt."""

import os
import signal
import sys
import time
from pathlib import Path

ROOT, signals = Path("/ckpt"), []
is_first = os.environ.get("MEGASCALE_SLICE_ID", "0") == os.environ["JOB_COMPLETION_INDEX"] == "0"
signal.signal(signal.SIGTERM, lambda *_: signals.append(True))


def save(step):
    if is_first:
        (folder := ROOT / "run" / str(step)).mkdir(parents=True, exist_ok=True)
        (folder / "commit_success.txt").write_text("done")


def obeys(word):
    return (ROOT / word).exists()


step = max((int(marker.parent.name) for marker in ROOT.glob("run/*/commit_success.txt")), default=-1)
print("slices:", os.environ.get("MEGASCALE_NUM_SLICES"), "resumes after:", step, flush=True)
while not obeys("finish"):
    time.sleep(0.1)
    if obeys("crash") and is_first:
        sys.exit(f"ValueError: the loss is NaN; token {os.environ.get('HF_TOKEN')}")
    if obeys("give-up"):
        print("I1230 train.py:640] Training stopped: Checkpointing failed. The bucket is full")
        break
    if not obeys("hang"):
        step += 1
        print(f"I1230 metric_logger.py:179] completed step: {step}, seconds: 0.1, loss: 1.0", flush=True)
    if signals or (obeys("watch-the-notice") and Path("/etc/hightide/evict-at").read_text()):
        time.sleep(1)
        save(step)
        print("saved", step, flush=True)
        sys.exit(0)
    if obeys("save") and step % 5 == 0:
        save(step)
