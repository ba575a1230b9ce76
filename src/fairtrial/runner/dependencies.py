"""Work out which of the project's files each target and user's metric depends on.

A fingerprint covers a system's settings and its own file. What it imports or reads is recorded
beside that, so that a resume or the cache never takes an edited system for the old one.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fairtrial.core import reads
from fairtrial.core.credentials import is_secret_name
from fairtrial.core.jsontext import fingerprint
from fairtrial.core.usercode import file_of
from fairtrial.formats.env_files import env_files
from fairtrial.metrics.metric_set import MetricSet
from fairtrial.runner.project import Project
from fairtrial.store.manifests import JUDGE, Dependency, Owner, choose_manifest, dependencies_of
from fairtrial.store.stored_run import StoredRun
from fairtrial.targets.settings import (
    FunctionSettings,
    HttpSettings,
    ModelTargetSettings,
    ServerSettings,
    TargetSettings,
)

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Manifest:
    """The dependencies of one target or metric, which grow as more of its reads are seen."""

    def __init__(self, project: Project, *, for_cache: bool = False) -> None:
        self.id = ""
        self.changed: set[str] = set()
        """The files that it read in two states during this run."""
        self._project = project
        self._for_cache = for_cache
        self._modules = {reads.ANY_MODULE}
        self._cursor = len(reads.log)
        self.has_project = False
        self._unsaved: dict[str, Dependency] = {}
        self._saved: dict[str, Dependency] = {}

    @property
    def is_empty(self) -> bool:
        return len(self._modules) == 1 and not self._unsaved

    def firm_hashes(self) -> dict[str, str]:
        """Return the hash of each file that is known, before the run, to shape its results."""
        return {name: each.hash for name, each in self._unsaved.items() if each.firm and each.hash}

    def add_function(self, function: object, *, own_file: bool) -> None:
        """Track a function's imports and reads. `own_file` also hashes the function's own file."""
        file = file_of(function, self._project.folder)
        if file and reads.is_users(file):
            reads.listen()
            # Two copies of one file, in two folders, may find different neighbours.
            self.add(Dependency(f"{self._project.name_of(file)}:", None, firm=False))
            self._add_module(file, hashed=own_file)
            if self._for_cache and file not in reads.imported:  # What it read then went unseen.
                self.add_project(firm=False)

    def add_project(self, *, firm: bool = True) -> None:
        """Depend on the whole project, for a system whose reads cannot be seen."""
        self.has_project = True
        for path in self._project.files:
            shapes = firm and self._project.shapes_answers(path)
            if shapes or self._for_cache:
                self._add_file(path, firm=shapes, now=True)

    def add_env_files(self) -> None:
        """Depend on the project's `.env` files, which often name the model."""
        for path in env_files(self._project.folder):
            self._add_file(str(path), firm=True, now=True)

    def fits(self, recorded: list[Dependency]) -> bool:
        """Return whether an earlier manifest describes the system as it is now."""
        has_all = {each.name for each in recorded}.issuperset(self._unsaved)
        return has_all and all(map(self._project.still_has, recorded))

    def leave_out_outputs(self) -> None:
        """Treat a file that is not source, and changed during the run, as the system's output."""
        if self.has_project and self._for_cache:
            for path in self._project.list_files():
                name = self._project.name_of(path)
                saved = self._saved.get(name)
                is_same = saved is not None and saved.hash in (None, reads.hash_now(path))
                if not is_same and not self._project.shapes_answers(path):
                    self.add(Dependency(name, None, firm=False))

    def add(self, dependency: Dependency) -> None:
        name = dependency.name
        if (known := self._unsaved.get(name) or self._saved.get(name)) is not None:
            dependency = dependency._replace(firm=dependency.firm or known.firm)
        saved = self._saved.get(name)
        if saved and dependency.firm and dependency.hash not in (saved.hash, None) and saved.hash:
            self.changed.add(name)
        if dependency != saved:
            self._unsaved[name] = dependency

    def take_unsaved(self) -> Iterator[tuple[str, Dependency]]:
        """Yield what has been seen since the last call, each with this manifest's id."""
        while self._cursor < len(reads.log):
            module, read = reads.log[self._cursor]
            self._cursor += 1
            if module in self._modules:
                self._add_read(read)
        unsaved, self._unsaved = self._unsaved, {}
        self._saved |= unsaved
        return ((self.id, dependency) for dependency in unsaved.values())

    def _add_module(self, file: str, *, hashed: bool = True) -> None:
        if file in self._modules:
            return
        self._modules.add(file)
        if hashed:
            self._add_file(file, firm=True)
        mentions = reads.mentions_in(Path(file))
        for imported in mentions.modules:
            self._add_module(imported)
        for read in list(reads.by_module.get(file, ())):
            self._add_read(read)
        # Compiled libraries open files without an audit event, so a file's name counts too.
        for path in self._project.files_named(mentions.file_names, Path(file).parent):
            if self._project.name_of(path) not in self._unsaved:
                self._add_file(path, firm=self._project.shapes_answers(path), now=True)
        for variable in mentions.variables if self._for_cache else ():
            if not is_secret_name(variable):
                name = f"${variable}"
                self.add(Dependency(name, self._project.hash_of(name), firm=False))

    def _add_read(self, read: reads.Read) -> None:
        if read.kind == "module":
            self._add_module(read.path)
        elif read.kind == "process":
            if not self.has_project:
                self.add_project()
        else:  # An app may keep its sessions in a database, and reports land beside the suite.
            is_busy = read.kind == "database" or self._project.folder.is_relative_to(read.path)
            self._add_file(read.path, firm=not is_busy)

    def _add_file(self, path: str, *, firm: bool, now: bool = False) -> None:
        name = self._project.name_of(path)
        if path in reads.written:
            self.add(Dependency(name, None, firm=False))
        else:
            state = self._project.hash_of(name) if now else reads.hash_as_read(path)
            self.add(Dependency(name, state, firm))


class Dependencies:
    """A run's manifests: one for each variant, user's metric or judge that depends on files."""

    def __init__(self, project: Project, *, in_workers: bool) -> None:
        self._project = project
        self._in_workers = in_workers
        self._manifests: dict[Owner, Manifest] = {}

    def add_variant(self, name: str, settings: TargetSettings, salt: str) -> None:
        """Track a variant. Call this as soon as its target opens, while its modules are loaded."""
        manifest = Manifest(self._project, for_cache=settings.cache)
        if salt:
            setting = self._project.add_setting(f"the headers or variables of {name}", salt)
            manifest.add(setting)
        parts: list[Any] = [settings]
        if isinstance(settings, FunctionSettings):
            parts = [each for each in (settings.function, settings.contexts) if each is not None]
            manifest.add_env_files()
        elif isinstance(settings, ModelTargetSettings):
            parts = [tool for agent in settings.sub_agents.values() for tool in agent.tools]
            parts += settings.tools
        for part in parts:
            if isinstance(part, HttpSettings):
                if (is_local := _is_local(part.http)) or settings.cache:
                    manifest.add_project(firm=is_local)
            elif part is settings or isinstance(part, ServerSettings):
                manifest.add_project()
            elif callable(part) or ":" in part:
                manifest.add_function(part, own_file=isinstance(part, str))
                if self._in_workers:
                    manifest.add_project()
        self._register(Owner("variant", name), manifest)

    def add_scorers(self, metric_set: MetricSet, judges: Iterable[object]) -> None:
        """Track the user's own metrics, and any judge that is the user's command or object."""
        for name, metric in metric_set.by_name.items():
            if not metric.built_in:
                manifest = Manifest(self._project)
                manifest.add_function(metric.function, own_file=False)
                self._register(Owner("metric", name), manifest)
        manifest = Manifest(self._project)
        for judge in judges:
            from fairtrial.clients.judges import CommandJudge

            if isinstance(judge, CommandJudge):
                manifest.add_project()
            else:
                manifest.add_function(judge, own_file=True)
        self._register(JUDGE, manifest)

    def files_of_metric(self, name: str) -> dict[str, str]:
        """Return the hashes of a metric's files, without those of a function under test."""
        if (manifest := self._manifests.get(Owner("metric", name))) is None:
            return {}
        variants = (own for owner, own in self._manifests.items() if owner.kind == "variant")
        tested = {file for own in variants if not own.has_project for file in own.firm_hashes()}
        return {file: state for file, state in manifest.firm_hashes().items() if file not in tested}

    def changed_since(self, run: StoredRun) -> dict[Owner, list[str]]:
        """Return the files that have changed since a run, for each owner that has any."""
        found = {}
        for owner, manifest in self._manifests.items():
            recorded = dependencies_of(run, owner)
            firm = (each for each in recorded if each.firm)
            if names := [each.name for each in firm if not self._project.still_has(each)]:
                found[owner] = names
            for each in recorded:  # The rest of the run may not read them again.
                manifest.add(each._replace(hash=each.hash and self._project.hash_of(each.name)))
        return found

    def begin(self, run: StoredRun) -> None:
        """Give each manifest its id in the run's store."""
        record = run.record
        known = {Owner("variant", name): each.fingerprint for name, each in record.variants.items()}
        known |= {Owner("metric", name): each.fingerprint for name, each in record.metrics.items()}
        known[JUDGE] = fingerprint(record.judge)
        self._manifests = {owner: own for owner, own in self._manifests.items() if owner in known}
        for owner, manifest in self._manifests.items():
            manifest.id = choose_manifest(run, owner, known[owner], manifest.fits)

    def id_of(self, owner: Owner) -> str | None:
        """Return an id that lasts while the owner's files are unchanged, if it has any."""
        manifest = self._manifests.get(owner)
        return manifest.id if manifest else None

    def take_unsaved(self) -> list[tuple[str, Dependency]]:
        return [row for manifest in self._manifests.values() for row in manifest.take_unsaved()]

    def end(self) -> Iterator[str]:
        """Note what the systems wrote, and yield a notice for each that was edited meanwhile."""
        for owner, manifest in self._manifests.items():
            manifest.leave_out_outputs()
            if manifest.changed:
                yield (
                    f"{', '.join(sorted(manifest.changed))} changed during the run, so the "
                    f"{owner} is a mix of two versions. Run the suite again."
                )

    def _register(self, owner: Owner, manifest: Manifest) -> None:
        if not manifest.is_empty:
            self._manifests[owner] = manifest


def _is_local(url: str) -> bool:
    """Whether an endpoint is likely to be the project's own server, run from its files."""
    return urlsplit(os.path.expandvars(url)).hostname in _LOOPBACK
