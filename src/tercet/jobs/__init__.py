"""From overrides to finished runs: composing a config, starting its processes, and sweeps."""

from tercet.startup import require_posix

require_posix()
