"""What a process of our own does before it loads torch. It saves time, and changes no result."""

import gc
import importlib
import logging
import os
import sys
from collections.abc import Iterable
from importlib.metadata import version
from importlib.util import find_spec, module_from_spec
from typing import Any

_SPINS = 300  # Fewer slow an idle machine, and more a busy one: docs/performance.md has the figures.


def limit_spinning() -> None:
    """Have an idle OpenMP thread sleep after a short spin. OpenMP reads this once, as torch loads.

    By default it spins for milliseconds, on a core that the thread it waits for may need because its own is busy.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(_SPINS))


def preload(modules: Iterable[str]) -> None:
    """Import those that are installed, out of the garbage collector's sight: a pass over torch takes half a second."""
    limit_spinning()
    gc.disable()
    _defer_torchmetrics()
    for module in filter(find_spec, modules):
        importlib.import_module(module)
    gc.freeze()
    gc.enable()


def _defer_torchmetrics() -> None:
    """Import only the two classes that Lightning names, and the rest of the package when something else is asked of it.

    The whole brings SciPy's signal processing and `transformers`, which take a third of a command's start.
    """
    if "torchmetrics" in sys.modules or not (spec := find_spec("torchmetrics")) or not (loader := spec.loader):
        return
    package = sys.modules[spec.name] = module_from_spec(spec)

    def complete(name: str) -> Any:
        del package.__getattr__
        loader.exec_module(package)
        return getattr(package, name)

    try:
        vars(package).update(__version__=version(spec.name), _logger=logging.getLogger(spec.name))
        importlib.import_module("torchmetrics.utilities")  # First, since it and `metric` import each other.
        from torchmetrics.collections import Metric, MetricCollection
    except ImportError:  # Another release may be laid out otherwise, and is then imported whole.
        for name in [name for name in sys.modules if name.partition(".")[0] == spec.name]:
            del sys.modules[name]
    else:
        vars(package).update(Metric=Metric, MetricCollection=MetricCollection, __getattr__=complete)
