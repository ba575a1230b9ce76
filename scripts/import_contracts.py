"""Contracts for import-linter that its own kinds cannot express. See `pyproject.toml`."""

from importlinter import Contract, ContractCheck, fields, output

FEATURES = "fairtrial.features"


class _OverImports(Contract):
    """A contract that finds a list of problems."""

    def check(self, graph, verbose):
        problems = sorted(self.problems(graph))
        return ContractCheck(kept=not problems, metadata={"problems": problems})

    def render_broken_contract(self, check):
        for problem in check.metadata["problems"]:
            output.print_error(problem)


class Features(_OverImports):
    """Only `above` may import a feature freely. The rest see its `model.py`, which stays light."""

    above = fields.SetField(subfield=fields.StringField())
    may_import = fields.SetField(subfield=fields.StringField())

    def problems(self, graph):
        for module in graph.modules:
            own = _feature_of(module)
            for imported in graph.find_modules_directly_imported_by(module):
                if (other := _feature_of(imported)) is None or _is_model(imported, other):
                    continue
                if own and _is_model(module, own):
                    yield f"{module} imports {imported}, so every run would load that too."
                elif not (
                    own == other
                    or f"{own} -> {other}" in self.may_import
                    or module.startswith(tuple(self.above))
                ):
                    yield f"{module} imports {imported}. Go through core/hooks.py, or its model.py."


class NoCycles(_OverImports):
    """No file imports one that imports it, however indirectly."""

    def problems(self, graph):
        for module in graph.modules:
            upstream = graph.find_upstream_modules(module)
            for importer in upstream & graph.find_modules_that_directly_import(module):
                yield f"{importer} imports {module}, which leads back to it."


def _feature_of(module):
    return module.split(".")[2] if module.startswith(f"{FEATURES}.") else None


def _is_model(module, feature):
    return module == f"{FEATURES}.{feature}.model"
