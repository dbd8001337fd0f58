"""The commands about this machine."""

from dataclasses import asdict

import twinkern as tk

from ..sameness import all_backends, digest
from .options import DeviceName, DeviceOption, Json
from .running import DifferenceError, print_json


def info(as_json: Json = False) -> None:
    """Show the devices and the instruction set in use.

    Example: twinkern info
    """
    found = tk.hardware()
    if as_json:
        return print_json({"version": tk.__version__, **asdict(found)})
    print(f"twinkern {tk.__version__}")
    print(f"cpu: {found.threads} threads, {found.instruction_sets[-1]}")
    print(
        f"gpu: {found.gpu}, {found.gpu_bytes / 2**30:.0f} GiB"
        if found.gpu
        else f"gpu: none: {found.why_no_gpu}"
    )
    return None


def verify(device: DeviceOption = DeviceName.auto, as_json: Json = False) -> None:
    """Check fixed cases against their recorded bits, on every device and instruction set.

    Example: twinkern verify --device gpu
    """
    from ..cases import CASES, recorded_digests

    found = tk.hardware()
    if device is DeviceName.gpu and found.gpu is None:
        raise tk.DeviceError(f"verify: no GPU: {found.why_no_gpu}")
    recorded = recorded_digests()
    differing = {}
    for backend in all_backends():
        if device.value not in ("auto", backend.device):
            continue
        with backend.applied():
            wrong = [
                name for name, case in CASES.items() if digest(case(**backend.arguments)) != recorded[name]
            ]
        differing[str(backend)] = wrong
        if not as_json:
            print(
                f"{backend}: {len(CASES) - len(wrong)} of {len(CASES)} cases have the recorded bits",
                flush=True,
            )
    if as_json:
        print_json({"cases": len(CASES), "gpu": found.gpu, "differing": differing})
    elif found.gpu is None:
        print("There is no GPU, so only instruction sets and thread counts were checked.")
    if any(differing.values()):
        raise DifferenceError(
            "; ".join(
                f"{backend} differs in {', '.join(wrong)}" for backend, wrong in differing.items() if wrong
            )
        )
