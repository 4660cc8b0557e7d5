"""An archive's own code, run in MXNet's environment when the config's `handler` says so."""
