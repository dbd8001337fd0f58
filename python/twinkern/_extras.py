import importlib
from typing import Any


def need(module: str, extra: str) -> Any:
    """Imports a module that only an optional extra brings."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ModuleNotFoundError(
            f"this needs {module} ({error}); run: pip install 'twinkern[{extra}]'"
        ) from None
