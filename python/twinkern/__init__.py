"""Five numerical jobs, with the same bits on the CPU and the GPU.

Every function takes NumPy, PyTorch, CuPy, JAX or xarray arrays and returns the kind it was given. `device` is
"cpu", "gpu", or None to keep GPU data on the GPU and send host data there only when that is faster. `threads`
limits the CPU threads. Neither changes a result.
"""

import sys as _sys

from ._core import DeviceError
from ._core import version as __version__
from ._devices import Hardware, HeldMemory, hardware, held_memory, last_device, release_memory, settings
from ._electrostatics import (
    Ball,
    Box,
    Charge,
    Cylinder,
    Dielectric,
    Distance,
    Electrode,
    ElectrostaticsResult,
    Mask,
    Polygon,
    Region,
    Surface,
    electrostatics,
)
from ._entropy import (
    direction_bins,
    local_conditional_entropy,
    local_entropy,
    local_joint_entropy,
    local_mutual_information,
)
from ._gemv import dot, gemv
from ._gravity import Model, colliding_discs, gravity, plummer_sphere
from ._information import conditional_entropy, entropy, joint_entropy, mutual_information
from ._orbits import Elements, Event, from_elements
from ._poisson import NotConvergedError, PoissonResult, PoissonSolver, poisson
from ._poisson_problem import Dirichlet, Faces, Neumann, Robin
from ._potentials import NFW, Hernquist, Logarithmic, MiyamotoNagai, Plummer, PointMass
from ._rows import detrend, max, mean, min, remove_dc, std, sum, var
from ._simulation import Simulation
from ._sparse import SparseOperator
from ._structure import Binary, Structure
from ._texture import local_glcm

# Otherwise the first tensor that needs the operators registers them. Plain calls also work with a
# PyTorch that is too old for them, as one without this tag is.
if hasattr(getattr(_sys.modules.get("torch"), "Tag", None), "cudagraph_unsafe"):
    from . import _torch  # noqa: F401

__all__ = [
    "NFW",
    "Ball",
    "Binary",
    "Box",
    "Charge",
    "Cylinder",
    "DeviceError",
    "Dielectric",
    "Dirichlet",
    "Distance",
    "Electrode",
    "ElectrostaticsResult",
    "Elements",
    "Event",
    "Faces",
    "Hardware",
    "HeldMemory",
    "Hernquist",
    "Logarithmic",
    "Mask",
    "MiyamotoNagai",
    "Model",
    "Neumann",
    "NotConvergedError",
    "Plummer",
    "PointMass",
    "PoissonResult",
    "PoissonSolver",
    "Polygon",
    "Region",
    "Robin",
    "Simulation",
    "SparseOperator",
    "Structure",
    "Surface",
    "__version__",
    "colliding_discs",
    "conditional_entropy",
    "detrend",
    "direction_bins",
    "dot",
    "electrostatics",
    "entropy",
    "from_elements",
    "gemv",
    "gravity",
    "hardware",
    "held_memory",
    "joint_entropy",
    "last_device",
    "local_conditional_entropy",
    "local_entropy",
    "local_glcm",
    "local_joint_entropy",
    "local_mutual_information",
    "max",
    "mean",
    "min",
    "mutual_information",
    "plummer_sphere",
    "poisson",
    "release_memory",
    "remove_dc",
    "settings",
    "std",
    "sum",
    "var",
]
