"""An `import`: functions, or another framework's tools, that hermes.toml names."""

from hermes_runner.config.settings import SandboxConfig
from hermes_runner.protocol.setups import ImportSetup
from hermes_runner.sources.source import ConfiguredSource, Prepared, Site


class Import(ConfiguredSource):
    key = "import"
    loader = "imported"
    may_turn_out_async = True

    def known_names(self, config: SandboxConfig) -> set[str]:
        return {config.prefix + reference.rpartition(":")[2] for reference in config.imports}

    def prepare(self, config: SandboxConfig, site: Site) -> Prepared:
        return self._with_imports(ImportSetup(config.imports, config.prefix), config, site)
