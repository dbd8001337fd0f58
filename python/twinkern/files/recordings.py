"""EDF and BDF by edfio, and BrainVision by MNE. Time runs down the columns, in the channels' own units."""

import math
import re
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from .._extras import need
from .data import CHANNEL, TIME, Data
from .requests import Request, choose

_PER_SIGNAL = ("physical_dimension", "transducer_type", "prefiltering")
_TRIGGERS = re.compile(r"status|trig(ger)?s?|events?|markers?|sti ?\d+", re.IGNORECASE)
# Appended to each signal's prefiltering field, so that an earlier result can be recognised.
_MARK = "twinkern"


def _recording(columns: list[Any], names: list[str], units: list[str], rate: float, as_stored: bool) -> Data:
    unit = units[0] or None if len(set(units)) == 1 and not as_stored else None
    return Data(np.stack(columns).T, (TIME, replace(CHANNEL, labels=names)), unit, float(rate))


def _open(path: Path) -> Any:
    edfio = need("edfio", "eeg")
    with path.open("rb") as file, warnings.catch_warnings():
        is_bdf = file.read(1) == b"\xff"
        # It warns of a file that is cut short, and reads what is there.
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", "Incomplete data record|.*header indicates [^-]")
        return (edfio.read_bdf if is_bdf else edfio.read_edf)(path, header_encoding="latin-1")


def _codes(signal: Any) -> Any:
    """A trigger channel's codes. In BDF they are the stored numbers, whatever range the header gives."""
    return np.rint(signal.digital if signal.digital.itemsize > 2 else signal.data).astype(int)


def read_edf(path: Path, request: Request) -> Data:
    """Signals of several rates are several arrays."""
    request.check_fits(4 * path.stat().st_size)
    recording = _open(path)
    if not recording.is_continuous:
        raise ValueError("it has gaps in time; export each stretch to a file of its own")
    by_rate: dict[str, list[Any]] = {}
    for signal in recording.signals:
        by_rate.setdefault(f"{signal.sampling_frequency:g}Hz", []).append(signal)
    signals = by_rate[choose(list(by_rate), request.name, path)]
    data = _recording(
        [signal.digital if request.as_stored else signal.data for signal in signals],
        [signal.label for signal in signals],
        [signal.physical_dimension for signal in signals],
        signals[0].sampling_frequency,
        request.as_stored,
    )
    described = {each.label: {key: getattr(each, key) for key in _PER_SIGNAL} for each in signals}
    triggers = {each.label: _codes(each) for each in signals if _TRIGGERS.fullmatch(each.label)}
    native = {"edf": recording, "signals": {} if request.as_stored else described, "triggers": triggers}
    return replace(data, native=native)


def linked_files(path: Path) -> list[Path]:
    """A BrainVision header and the files that it names, given either."""
    header = path.with_suffix(".vhdr") if path.suffix.lower() == ".eeg" else path
    text = header.read_bytes() if header.exists() else b""
    named = re.findall(rb"^(?:Data|Marker)File=(.+?)\s*$", text, re.MULTILINE)
    return [header, *(path.parent / name.decode(errors="surrogateescape") for name in named)]


def read_brainvision(path: Path, request: Request) -> Data:
    if not (header := linked_files(path)[0]).exists():
        raise ValueError(f"its header {header} is missing; for raw binary give --dtype and --shape")
    raw = need("mne", "eeg").io.read_raw_brainvision(header, verbose="error")
    request.check_fits(16 * raw.n_times * len(raw.ch_names))
    # MNE multiplies what is stored by a channel's resolution, and by its unit in volts.
    resolutions, volts = np.array([(each["cal"], each["range"]) for each in raw.info["chs"]], float).T
    stored = raw.get_data() / (resolutions * volts)[:, None]
    stored = stored.astype(np.float32) if raw.orig_format == "single" else np.rint(stored)
    units = [{1e-9: "nV", 1e-6: "uV", 1e-3: "mV"}.get(each, "") for each in volts]
    columns = stored if request.as_stored else stored * resolutions[:, None]
    data = _recording(list(columns), raw.ch_names, units, raw.info["sfreq"], request.as_stored)
    described = {name: {"physical_dimension": unit} for name, unit in zip(raw.ch_names, units, strict=True)}
    marks = [(each["onset"], each["duration"], each["description"]) for each in raw.annotations]
    native = {
        "signals": {} if request.as_stored else described,
        "marks": marks,
        "start": raw.info["meas_date"],
    }
    return replace(data, native=native)


def obstacle(path: Path) -> str | None:
    is_ours = [each.prefiltering.endswith(_MARK) for each in _open(path).signals]
    return None if is_ours and all(is_ours) else "a recording that is no earlier result"


def _record_seconds(samples: int, rate: float) -> float:
    """EDF has records of equal length, whose duration it writes in eight characters."""
    divisors = (each for each in range(1, math.isqrt(samples) + 1) if samples % each == 0)
    counts = (count for each in divisors for count in (each, samples // each))
    for count in sorted(counts, key=lambda count: (count > 10 * rate, abs(math.log(count / rate)))):
        if len(text := f"{count / rate:.12g}") <= 8 and "e" not in text:
            return float(text)
    raise ValueError(f"EDF cannot hold {samples} samples at {rate:g} Hz in whole records; use another format")


def _ascii(text: str) -> str:
    return text.replace("\u00b5", "u").encode("ascii", "replace").decode()


def write(file: IO[bytes], data: Data, is_bdf: bool = False) -> None:
    """Each channel is rounded to the format's 16 or 24 bits over its own range."""
    edfio, values, rate = need("edfio", "eeg"), data.values, data.rate
    if rate is None or values.ndim not in (1, 2) or values.dtype.kind == "c" or not values.size:
        raise ValueError("this format holds columns of real samples that have a sample rate; use another")
    columns = np.atleast_2d(np.moveaxis(values, data.signal_axis, -1)).astype(float)
    # The header has eight characters for each end of a channel's range.
    sizes = np.abs(columns).max(axis=1)
    if not ((sizes < 9999999) & ((sizes == 0) | (sizes >= 1e-6))).all():
        raise ValueError("EDF cannot hold NaN, or a channel beyond 1e7 or within 1e-6; use another format")
    labels = next((axis.labels for axis in data.axes if axis.kind == "channel"), None)
    names = (data.table.signal_names if data.table else labels) or range(1, len(columns) + 1)
    signals = []
    for number, column in enumerate(columns):
        name = str(names[number])
        described = data.native.get("signals", {}).get(name, {"physical_dimension": data.unit or ""})
        filters = described.get("prefiltering", "").removesuffix(_MARK)[:70]
        described = described | {"prefiltering": f"{filters} {_MARK}".lstrip()}
        kind = edfio.BdfSignal if is_bdf else edfio.EdfSignal
        options: dict[str, Any] = {key: _ascii(text) for key, text in described.items()}
        if len(codes := data.native.get("triggers", {}).get(name, ())) == len(column):
            # Triggers are codes, and stay as they were. BioSemi's lie in the lowest 16 bits.
            ends = (-(2**23), 2**23 - 1) if is_bdf else (0, 2**16 - 1)
            column, options["physical_range"] = (codes if is_bdf else codes & 0xFFFF).astype(float), ends
        signals.append(kind(column, rate, label=_ascii(name)[:16], **options))
    source, start = data.native.get("edf"), data.native.get("start")
    marks = (
        source.annotations
        if source
        else [edfio.EdfAnnotation(*each) for each in data.native.get("marks", ())]
    )
    recording = (edfio.Bdf if is_bdf else edfio.Edf)(
        signals,
        data_record_duration=_record_seconds(columns.shape[1], rate),
        starttime=source.starttime if source else start and start.time().replace(microsecond=0),
        annotations=marks or None,
    )
    if start:
        recording.startdate = start.date()
    if source:
        recording.local_patient_identification = _ascii(source.local_patient_identification)
        recording.local_recording_identification = _ascii(source.local_recording_identification)
        with suppress(edfio.AnonymizedDateError):
            recording.startdate = source.startdate
    file.write(recording.to_bytes())
