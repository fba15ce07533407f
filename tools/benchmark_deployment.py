"""Time PyTorch, exported files and their peers side by side on the CPU: a photo, a cold start, a folder and a video.

Each detector has a process of its own, and they take turns on every photo. Seconds come in pairs: by the clock, and of
the processor. `plot_deployment.py` draws the file that this writes.
"""

import argparse
import importlib.metadata
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import timed_detector
from benchmark_photos import spaced_photos

import mmdet_gbd
from mmdet_gbd.datasets.images import read_image
from mmdet_gbd.inference.media import video_writer
from mmdet_gbd.outputs import check_output, write_output

_VIDEO_SIZE = (1280, 720)
_PAUSE = 0.1  # Seconds in which the last detector's threads stop spinning
_YOLO_NAME = "YOLO11s, untrained"
# Release 0.2.0 is older than Python 3.14, which dropped this function that MMEngine calls.
_FIND_LOADER = "import importlib.util, pkgutil\nvars(pkgutil).setdefault('find_loader', importlib.util.find_spec)\n"


class Contender(NamedTuple):
    name: str
    weights: str  # Empty for the shipped detector
    folders: list[Path]  # What it imports from


def environment(contender: Contender, threads: int, scratch: Path) -> dict[str, str]:
    """All get cached bytecode, as pip leaves it, whether or not their folders have any."""
    inherited = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    return inherited | {
        "PYTHONPATH": os.pathsep.join(map(str, contender.folders)),
        "PYTHONPYCACHEPREFIX": os.environ.get("PYTHONPYCACHEPREFIX", str(scratch / "bytecode")),
        "OMP_NUM_THREADS": str(threads),
        "MKL_NUM_THREADS": str(threads),
        "OPENCV_FOR_THREADS_NUM": str(threads),
        "YOLO_OFFLINE": "true",
        "YOLO_AUTOINSTALL": "false",
        "YOLO_CONFIG_DIR": str(scratch),
    }


@contextmanager
def started(contender: Contender, threads: int, scratch: Path) -> Iterator[Callable[..., Any]]:
    """Yield a function that sends a request to the contender's process, and gives its answer."""
    command = [sys.executable, timed_detector.__file__, contender.weights]
    settings = environment(contender, threads, scratch)
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, cwd=scratch, env=settings, text=True
        ) as process,
    ):

        def ask(*request: str | Path) -> Any:
            time.sleep(_PAUSE)
            print(json.dumps([*map(str, request)]), file=process.stdin, flush=True)
            if process.stdout and (answer := process.stdout.readline()):
                return json.loads(answer)
            log.seek(0)
            raise SystemExit(f"{contender.name} failed:\n{log.read()[-3000:]}")

        yield ask


def cold_start(contender: Contender, threads: int, scratch: Path, photo: Path) -> list[float]:
    weights = ["--weights", contender.weights] if contender.weights else []
    command = [sys.executable, "-m", "mmdet_gbd", "detect", str(photo), "--device", "cpu", *weights]
    start, used = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run(command, cwd=scratch, env=environment(contender, threads, scratch), capture_output=True, check=True)
    return [time.perf_counter() - start, sum(os.times()[2:4]) - used]


def measure(contenders: Sequence[Contender], threads: int, scratch: Path, args: argparse.Namespace) -> dict[str, Any]:
    photos = spaced_photos(args.photos, args.count)
    times: dict[str, Any] = {"photo": {one.name: [] for one in contenders}, "cold": {}, "files": {}}
    with ExitStack() as stack:
        ask = {}
        for one in contenders:
            ask[one.name] = stack.enter_context(started(one, threads, scratch))
            ask[one.name]("photo", photos[0])  # So that none is still loading while another is timed
        for photo in photos:
            for name, seconds in times["photo"].items():
                seconds.append(ask[name]("photo", photo))
        # Reading and drawing weigh most beside the fastest network.
        ours = [one.name for one in contenders if one.folders == [_checkout()]]
        fastest = min(ours, key=lambda name: np.sum(times["photo"][name]))
        if args.many:
            many = spaced_photos(args.photos, args.many)
            times["files"][f"{fastest}, {len(many):,} photos"] = ask[fastest]("files", *many)
        if args.frames:
            video = write_video(scratch / "video.mp4", photos, args.frames)
            label = f"{fastest}, {args.frames:,} frames of {_VIDEO_SIZE[0]}x{_VIDEO_SIZE[1]}"
            times["files"][label] = ask[fastest]("files", video)
    commands = [one for one in contenders if one.name != _YOLO_NAME]
    turns = [[cold_start(one, threads, scratch, photos[0]) for one in commands] for _ in range(args.starts)]
    for column, one in enumerate(commands if turns else ()):
        times["cold"][one.name] = np.median([turn[column] for turn in turns], axis=0).tolist()
    return times


def write_video(path: Path, photos: Sequence[Path], frames: int) -> Path:
    """A slow pan across each photo in turn."""
    with video_writer(path, 25) as append:
        for number in range(frames):
            pixels = cv2.resize(read_image(photos[number // 25 % len(photos)]), _VIDEO_SIZE)
            append(np.roll(pixels, 4 * (number % 25), axis=1))
    return path


def tables(times: dict[str, Any]) -> Iterator[str]:
    means = {name: np.mean(seconds, axis=0) for name, seconds in times["photo"].items()}
    first, yolo = next(iter(means)), means.get(_YOLO_NAME)
    yield f"| | ms a photo | processor ms | speed over {first} | time over YOLO11s's | cold start, s | processor s |"
    yield "| --- " * 7 + "|"
    for name, (clock, processor) in means.items():
        cells = [name, f"{1e3 * clock:.0f}", f"{1e3 * processor:.0f}", f"{means[first][0] / clock:.2f}x"]
        cells.append("" if yolo is None else f"{clock / yolo[0]:.2f}x")
        cells += [f"{seconds:.2f}" for seconds in times["cold"].get(name, ())] or ["", ""]
        yield f"| {' | '.join(cells)} |"
    if times["files"]:
        yield "\n| detect, once loaded | s | in the network | beyond the network | the same in processor time |"
        yield "| --- " * 5 + "|"
    for name, (whole, inside) in times["files"].items():
        beyond = np.divide(whole, inside) - 1
        yield f"| {name} | {whole[0]:.1f} | {inside[0]:.1f} | {beyond[0]:.1%} | {beyond[1]:.1%} |"


def machine() -> str:
    """With the instructions that change the ratios."""
    info = path.read_text() if (path := Path("/proc/cpuinfo")).exists() else ""
    name = found[1] if (found := re.search(r"model name\s*: (.*)", info)) else platform.processor()
    features = sorted({"avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8"} & {*info.split()})
    versions = ", ".join(f"{one} {importlib.metadata.version(one)}" for one in ("torch", "onnxruntime"))
    return f"{name} ({', '.join(features) or platform.machine()}); Python {platform.python_version()}, {versions}"


def _checkout() -> Path:
    return Path(mmdet_gbd.__file__).resolve().parents[1]


def contenders_of(args: argparse.Namespace, scratch: Path) -> list[Contender]:
    contenders = []
    if args.release:
        (scratch / "startup").mkdir()
        (scratch / "startup/sitecustomize.py").write_text(_FIND_LOADER)
        contenders.append(Contender(args.release.name, "", [args.release, scratch / "startup"]))
    contenders.append(Contender("PyTorch", str(args.weights or ""), [_checkout()]))
    contenders += [Contender(file.name, str(file), [_checkout()]) for file in args.files]
    if args.yolo:
        contenders.append(Contender(_YOLO_NAME, timed_detector.YOLO, [_checkout(), args.yolo]))
    return contenders


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text}: no such file or folder")
    return Path(text).absolute()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=existing, help="a folder of JPEG files")
    parser.add_argument("files", type=existing, nargs="*", metavar="FILE.onnx", help="exported detectors")
    parser.add_argument("--weights", type=existing, help="a best.safetensors for PyTorch (default: the shipped one)")
    parser.add_argument("--release", type=existing, metavar="DIR", help="an earlier release's source, as the baseline")
    parser.add_argument("--yolo", type=existing, metavar="DIR", help="where `pip install --target` put ultralytics")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2], help="(default: 1 2)")
    parser.add_argument("--count", type=int, default=40, help="photos, evenly spaced by name (default: 40)")
    parser.add_argument("--starts", type=int, default=3, help="cold starts, of which the median counts (default: 3)")
    parser.add_argument("--many", type=int, default=1000, help="photos for one `detect`, or 0 (default: 1000)")
    parser.add_argument("--frames", type=int, default=200, help="frames of the video, or 0 (default: 200)")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.json", help="for every time measured")
    args = parser.parse_args()
    if args.release and not (args.release / "mmdet_gbd").is_dir():
        parser.error(f"{args.release}: it has no folder mmdet_gbd.")
    if len({file.name for file in args.files}) < len(args.files):
        parser.error("The exported files need different names.")
    check_output(args.out, args.files)

    results: dict[str, Any] = {"machine": machine(), "threads": {}}
    print(results["machine"])
    with tempfile.TemporaryDirectory() as scratch:
        contenders = contenders_of(args, Path(scratch))
        for threads in args.threads:
            results["threads"][threads] = times = measure(contenders, threads, Path(scratch), args)
            print(f"\nThreads: {threads}\n", *tables(times), sep="\n", flush=True)
    with write_output(args.out) as file:
        file.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
