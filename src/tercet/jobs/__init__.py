"""From overrides to finished runs: composing a config, starting its processes, and sweeps."""
