"""WAV recordings. Whole-numbered samples are read as counts, and written as fractions of full scale."""

import struct
import warnings
from pathlib import Path
from typing import IO

import numpy as np

from .data import CHANNEL, TIME, Data
from .requests import Request


def read(path: Path, request: Request) -> Data:
    from scipy.io import wavfile

    request.check_fits(path.stat().st_size)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wavfile.WavFileWarning)
        warnings.filterwarnings("error", "Reached EOF prematurely")
        rate, values = wavfile.read(path)
    width = values.itemsize
    # SciPy shifts 24-bit samples to the top of 32 bits, and does not say that it has.
    if values.dtype.kind == "i" and width > 2:
        with path.open("rb") as file:
            header = file.read(max(path.stat().st_size - 3 * values.size, 0) or 1 << 16)
        channels, frame_bytes = struct.unpack_from(
            f"{'>' if header.startswith(b'RIFX') else '<'}H8xH", header, header.index(b"fmt ") + 10
        )
        width = frame_bytes // channels
        values = values >> 8 * (values.itemsize - width)
    if values.dtype == np.uint8 and not request.as_stored:
        values = (values ^ 128).view(np.int8)  # Silence is stored as 128.
    full_scale = None if values.dtype.kind == "f" else 2 ** (8 * width - 1)
    return Data(values, (TIME, CHANNEL)[: values.ndim], sample_rate=float(rate), full_scale=full_scale)


def obstacle(path: Path) -> str | None:
    with path.open("rb") as file:
        return None if file.read(12)[8:] == b"WAVE" else "something other than a recording"


def write(file: IO[bytes], data: Data) -> None:
    from scipy.io import wavfile

    if (rate := data.rate) is None:
        raise ValueError("a WAV file needs a sample rate, which this result lacks; use another format")
    if (
        rate != int(rate)
        or data.values.ndim not in (1, 2)
        or not data.values.size
        or data.values.dtype.kind != "f"
    ):
        raise ValueError(
            "a WAV file holds columns of real samples at a whole number of hertz; use another format"
        )
    frames = np.moveaxis(data.values, data.signal_axis, 0).astype(np.result_type(data.values, np.float32))
    if frames[:1].nbytes >= 2**16:
        raise ValueError(f"a WAV file cannot hold {frames.shape[1]} channels; check --axis")
    frames /= data.full_scale or 1
    wavfile.write(file, int(rate), frames)
