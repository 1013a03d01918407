"""Times configs in Tenon and then in tuned PyTorch and JAX, and prints the ratios.

An epoch is training and validation in the config's precision: the median, without the first.
Tenon runs before and after each peer. With --rounds the peers take several such turns, which evens
out a machine whose speed varies. Each row is the median of its runs.
A config's data must be MNIST, Fashion-MNIST, or a folder of files named like MNIST's. Leave the
machine otherwise idle.

The names lstm, gru, gpt, separable and resnet18 stand for the networks of wider_peer.py. For those,
a training step is timed.

The share of the peak is the dense arithmetic of the products, over the time and over the CPU's
measured peak. Skipped zeros and Winograd's algorithm can take it past 100%.
"""

import argparse
import gzip
import json
import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import numpy as np

HERE = Path(__file__).resolve().parent
RECIPES = ["mnist-mlp", "mnist-lenet", "mnist-convnet"]
PEERS = {
    "cpu": ["torch:eager", "jax:jit", "jax:scan", "torch:compile"],
    "cuda": ["torch:graph", "torch:compile", "jax:scan"],
}
BACKENDS = {"cpu": "openblas-cpu", "cuda": "cuda-cudnn"}
START_UP_ALLOWANCE_S = {"cpu": 20, "cuda": 180}  # for a peer's imports and compilation
COMPILE_ALLOWANCE_S = 180  # for torch.compile
# Each one's config, and the samples of one of the epochs in which its steps are timed.
WIDER = {
    "lstm": ("mnist-lstm", 6000),
    "gru": (str(HERE / "networks/gru.yaml"), 6000),
    "gpt": ("shakespeare-gpt", 360),
    "separable": (str(HERE / "networks/separable.yaml"), 6400),
    "resnet18": (str(HERE / "networks/resnet18.yaml"), 48),
}


@dataclass
class Timing:
    epoch_s: float
    accuracy: float | None
    process_s: float
    peak_mb: float
    version: str


def measure(command: list[str], limit_s: float = threading.TIMEOUT_MAX) -> Timing | str:
    """Runs a command that prints a JSON result. Returns its timing, or why there is none."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, stdout=output, stderr=errors)
        deadline = threading.Timer(limit_s, process.kill)
        deadline.daemon = True
        deadline.start()
        _, status, usage = os.wait4(process.pid, 0)
        deadline.cancel()
        seconds = time.perf_counter() - start
        if status != 0 and seconds >= limit_s:
            return "stopped: slower"
        output.seek(0)
        errors.seek(0)
        if status != 0:
            sys.exit(f"{' '.join(command)} failed:\n{errors.read()}")
        result = json.load(output)
    if "declined" in result:
        return str(result["declined"])
    peak_mb = usage.ru_maxrss * 1024 / 1e6
    return Timing(
        result["epoch_s"], result.get("accuracy"), seconds, peak_mb, result.get("version", "")
    )


def typical(runs: list[Timing]) -> Timing:
    return replace(
        runs[0],
        epoch_s=median(timing.epoch_s for timing in runs),
        process_s=median(timing.process_s for timing in runs),
        peak_mb=max(timing.peak_mb for timing in runs),
    )


def tool(args: argparse.Namespace, name: str, argument: object) -> float:
    """Runs a program that is built beside the runner, and returns the number that it prints."""
    return float(subprocess.check_output([Path(args.tenon).with_name(name), str(argument)]))


def wider_settings(name: str, folder: Path) -> list[str]:
    """Text and photographs are noise here, since their values do not change the time."""
    rows = WIDER[name][1]
    random = np.random.default_rng(1)
    settings = [f"data.limit={rows}", "data.validation=none"]
    if name == "gpt":
        file = folder / "noise.txt"
        file.write_bytes(random.integers(48, 48 + 65, 100 * rows, np.uint8).tobytes())
    elif name == "resnet18":
        file = folder / "noise.npz"
        np.savez(file, x=random.random((rows, 3, 224, 224), np.float32), y=np.arange(rows) % 10)
    else:
        return settings
    return [*settings, "data.dataset=null", f"data.train={file}"]


def noisy_mnist_settings(folder: Path) -> list[str]:
    """MNIST with noise on every pixel, so that no value is common enough to be skipped."""
    random = np.random.default_rng(1)
    (folder / "mnist").mkdir()
    for file in sorted((HERE.parents[1] / "configs/data/mnist").glob("*-ubyte.gz")):
        # In parts, since this process's peak memory would count as its children's.
        with gzip.open(file) as source, gzip.open(folder / "mnist" / file.name, "wb", 1) as copy:
            copy.write(source.read(16 if "images" in file.name else -1))
            while part := source.read(1 << 20):
                pixels = np.frombuffer(part, np.uint8)
                noise = random.integers(0, 32, len(pixels), np.uint8)
                copy.write((pixels - pixels // 8 + noise).tobytes())
    return ["data.dataset=null", f"data.train={folder / 'mnist'}"]


def compare(name: str, args: argparse.Namespace, folder: Path) -> float:
    """Prints a row for each runtime, and returns the fastest peer's time over Tenon's."""
    wider = name in WIDER
    run = folder / "run"
    tenon = [args.tenon, "run", WIDER[name][0] if wider else name, "--json", "-o", str(run)]
    tenon += ["--overwrite", "--backend", args.backend or BACKENDS[args.device]]
    tenon += [] if args.full else ["-e", str(args.epochs)]
    changes = noisy_mnist_settings(folder) if args.noise else []
    changes += wider_settings(name, folder) if wider else []
    tenon += [f"--set={change}" for change in [*changes, *args.set]]

    def time_tenon() -> Timing:
        timing = measure(tenon)
        assert isinstance(timing, Timing)
        return timing

    own = [time_tenon()]
    log = json.loads((run / "log").read_text())
    epochs, steps = len(log), log[0]["iteration"]
    operations = tool(args, "arithmetic", run / "config.yaml") if args.peak else 0
    peers = args.peers.split(",") if args.peers else PEERS[args.device]
    peers = [peer for peer in peers if not wider or peer.startswith("torch:")]
    runs: dict[str, list[Timing]] = {}
    excuses: dict[str, str] = {}
    best_s = float("inf")
    for peer in peers * args.rounds:
        if peer in excuses:
            continue
        runtime, mode = peer.split(":")
        command = [sys.executable, str(HERE / f"{'wider' if wider else runtime}_peer.py")]
        command += [name, "--steps", str(steps)] if wider else [str(run)]
        command += ["--mode", mode, "--device", args.device, "--epochs", str(epochs)]
        # A peer that is clearly not the fastest need not finish its first run.
        allowance_s = (
            COMPILE_ALLOWANCE_S if mode == "compile" else START_UP_ALLOWANCE_S[args.device]
        )
        limit_s = math.inf if peer in runs else allowance_s + 1.25 * epochs * best_s
        timing = measure(command, min(limit_s, threading.TIMEOUT_MAX))
        if isinstance(timing, Timing):
            runs.setdefault(peer, []).append(timing)
            best_s = min(typical(each).epoch_s for each in runs.values())
        else:
            excuses[peer] = timing
        own.append(time_tenon())

    own_s = typical(own).epoch_s
    rows: dict[str, Timing | str] = {"Tenon": typical(own)}
    rows |= {peer: typical(runs[peer]) if peer in runs else excuses[peer] for peer in peers}
    for runtime, timing in rows.items():
        if isinstance(timing, str):
            cells = [runtime, timing, *[""] * 5]
        else:
            cells = [
                f"{runtime} {timing.version}".strip(),
                f"{1000 * timing.epoch_s / steps:.2f} ms" if wider else f"{timing.epoch_s:.4g} s",
                f"{timing.epoch_s / own_s:.2f}",
                f"{operations / timing.epoch_s / args.peak:.0%}" if args.peak else "",
                "" if timing.accuracy is None else f"{timing.accuracy:.2%}",
                f"{timing.process_s:.1f}",
                f"{timing.peak_mb:.0f}",
            ]
        print(f"| {Path(name).stem} | {' | '.join(cells)} |", flush=True)
    return best_s / own_s


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/benchmark", description=__doc__)
    parser.add_argument("configs", nargs="*", default=RECIPES, help="default: the classic recipes")
    parser.add_argument("--tenon", default="tenon", help="the runner to time")
    parser.add_argument("--device", choices=PEERS, default="cpu")
    parser.add_argument("--backend", help="Tenon's; default: the tuned one for the device")
    parser.add_argument("--epochs", type=int, default=3, help="default: 3")
    parser.add_argument("--rounds", type=positive, default=1, help="runs of each peer; default: 1")
    parser.add_argument("--full", action="store_true", help="run each config's own epochs")
    parser.add_argument("--noise", action="store_true", help="train on MNIST with noisy pixels")
    parser.add_argument("--peers", help="such as torch:eager,jax:scan; default: all that can win")
    parser.add_argument("--set", action="append", default=[], help="as for `tenon run`")
    args = parser.parse_args()

    args.peak = None
    if args.device == "cpu" and Path(args.tenon).with_name("peak").exists():  # in a build folder
        asked = [
            each[8:] for each in args.set if each.startswith("threads=") and each[8:].isdigit()
        ]
        threads = asked[-1] if asked else len(os.sched_getaffinity(0))
        args.peak = 1e9 * tool(args, "peak", threads)
        print(f"The peak of {threads} threads is {args.peak / 1e9:.0f} GFLOP/s.\n")
    print(
        "| Config | Runtime | Epoch or step | × Tenon's | Share of peak | Accuracy | Process, s "
        "| Memory, MB |\n|---|---|--:|--:|--:|--:|--:|--:|"
    )
    ratios = []
    for config in args.configs:
        with tempfile.TemporaryDirectory() as folder:
            ratios.append(compare(config, args, Path(folder)))
    print()
    for config, ratio in zip(args.configs, ratios, strict=True):
        if math.isfinite(ratio):
            print(f"{Path(config).stem}: Tenon is {ratio:.2f} times as fast as the fastest peer")
        else:
            print(f"{Path(config).stem}: no peer ran it")


if __name__ == "__main__":
    main()
