"""Follows the files since the last good build, and says what of them may be applied yet.

Everything here blocks, and is called from one thread.
"""

import math
import time
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import Path

from agentpier.config.file import find_config
from agentpier.config.setup import Setup, Sources
from agentpier.core.errors import ConfigError
from agentpier.runtime import doubt
from agentpier.runtime.doubt import Doubt, doubt_about, ends_as_before
from agentpier.runtime.keys import Keyring
from agentpier.runtime.loading import LoadedSetup, with_demo
from agentpier.runtime.narrowing import differ_in_access, loosens, narrowed, rotated, with_keys_of
from agentpier.runtime.salvage import salvage_config, salvage_variables
from agentpier.runtime.watch import Stamps, Version, has_visible_writer, stamp_of, version_of


@dataclass(frozen=True)
class _Seen:
    version: Version
    since: float
    is_renamed: bool = False
    has_grown: bool = False

    @property
    def age(self) -> float:
        return time.monotonic() - self.since

    def followed_by(self, after: Version) -> "_Seen":
        before = self.version
        if before._replace(stamp=after.stamp) == after and before.stamp and after.text:
            return replace(self, version=after)  # Saving the same text again delays nothing.
        is_renamed = before.stamp and after.stamp and before.stamp.inode != after.stamp.inode
        # A writer that held the file open has told us that it is done, by closing it.
        is_recent = self.age < doubt.WAITS[Doubt.CUT].to_apply and not before.has_writer
        has_grown = is_recent and before.text and after.text[:-1].startswith(before.text)
        return _Seen(after, time.monotonic(), bool(is_renamed), bool(has_grown))


@dataclass
class _Reading:
    """What `.env` and the config say now, as far as they can be read."""

    setup: Setup
    doubts: dict[Path, Doubt]
    has_lost_variables: bool
    is_partly_taken: bool = False


class Edits:
    def __init__(self, sources: Sources, setup: Setup, stamps: Stamps) -> None:
        self._sources = sources
        self._dotenv = sources.directory / ".env"
        self._seen: dict[Path, _Seen] = {}
        self.accept(setup, stamps)

    def accept(self, setup: Setup, stamps: Stamps) -> None:
        """These files are now the last good ones."""
        self._setup, self._good = setup, stamps.versions
        self._seen = {path: _Seen(version, -math.inf) for path, version in self._good.items()}
        self._reading: _Reading | None = None
        self._is_taken_away = True
        # NFS and SMB refuse every lease, and so seem to have a writer for every file.
        written = [version.has_writer for version in self._good.values() if version.text]
        self._are_leases_refused = bool(written) and all(written)

    def look(self, stamps: Stamps) -> bool:
        """Whether any file has changed since the last look. Those of `stamps` now count too."""
        for path, version in stamps.versions.copy().items():
            if path not in self._seen:
                self._seen[path] = _Seen(self._with_writer(path, version), time.monotonic())
        return sum(map(self._look_at, list(self._seen))) > 0

    def is_quiet(self, stamps: Stamps) -> bool:
        """Whether a look would find nothing to do. It changes nothing, so any thread may ask."""
        seen = self._seen.copy()
        is_known = stamps.versions.copy().keys() <= seen.keys()
        return is_known and self._is_taken_away and all(starmap(self._is_as_seen, seen.items()))

    def unfinished(self, stamps: Stamps) -> list[Path]:
        paths = self._seen.keys() & stamps.versions.copy()
        return [path for path in paths if self._doubt(path) is Doubt.UNFINISHED]

    @property
    def will_take_away(self) -> bool:
        """Whether `.env` or the config has a change that `take_away` is still waiting on."""
        return not self._is_taken_away

    def take_away(self, current: LoadedSetup) -> LoadedSetup | None:
        """`current`, less what the files have taken away since the last call, if anything."""
        if self._is_taken_away:
            return None
        self._is_taken_away = True
        reading = self._read()
        waits = ((path, doubt.WAITS[d].to_take_away) for path, d in reading.doubts.items())
        early = [path for path, wait in waits if self._seen[path].age < wait]
        less = self._less(current, reading)
        if not (less and early):
            return less
        self._is_taken_away = False
        if reading.is_partly_taken or len(early) == len(reading.doubts):
            return None
        reading.is_partly_taken = True
        return self._less(current, self._without(early[0], reading, current.snapshot.setup))

    def is_ripe(self, current: LoadedSetup, new: Setup, stamps: Stamps) -> bool:
        """Whether the files that `new` was read from have stayed the same for long enough.

        Raises `ConfigError` where more waiting is unlikely to help.
        """
        for path in self.unfinished(stamps):
            if self._seen[path].age > doubt.WAITS[Doubt.CUT].to_apply:
                is_open = self._has_writer(path, self._seen[path].version)
                state = "is still open for writing" if is_open else "stops mid-line"
                raise ConfigError(f"{path} {state}. It applies once it is finished and closed.")
        old, reading = current.snapshot.setup, self._read()
        is_looser = loosens(old, new, is_open=current.keys.is_open)
        if is_looser and reading.has_lost_variables and not self._text(self._dotenv).strip():
            raise ConfigError(
                f"{self._dotenv} is empty or gone, and without it more would be allowed. To do "
                "without its variables, restart, or write a comment in it."
            )
        for path in stamps.versions:
            wait = doubt.WAITS[reading.doubts.get(path) or self._doubt(path)]
            # Any Python file that is not a tool file may be one that a gate imports.
            is_imported = path.suffix == ".py" and path not in old.config.python_tools
            is_gate = path in (gates := old.config.python_gates) or bool(gates and is_imported)
            may_loosen = is_gate or (is_looser and path in reading.doubts)
            if self._seen[path].age < (wait.to_loosen if may_loosen else wait.to_apply):
                return False
        return True

    def _is_as_seen(self, path: Path, last: _Seen) -> bool:
        return last.version.stamp == stamp_of(path) and not self._has_writer(path, last.version)

    def _look_at(self, path: Path) -> bool:
        last = self._seen[path]
        if self._is_as_seen(path, last):
            return False
        version = self._with_writer(path, version_of(path))
        if version == last.version:
            return False
        self._seen[path] = last.followed_by(version)
        if path in self._setup.files or (self._reading and path in self._reading.doubts):
            self._reading, self._is_taken_away = None, False
        return True

    def _with_writer(self, path: Path, version: Version) -> Version:
        if version.has_writer is None or (version.has_writer and self._are_leases_refused):
            return version._replace(has_writer=has_visible_writer(path))
        return version

    def _has_writer(self, path: Path, version: Version) -> bool:
        """A program that holds a file open and has not changed it is no concern."""
        return bool(version.has_writer) and version.stamp != self._good.get(path, Version()).stamp

    def _text(self, path: Path) -> str:
        if path not in self._seen:
            self._seen[path] = _Seen(self._with_writer(path, version_of(path)), time.monotonic())
        return self._seen[path].version.text

    def _doubt(self, path: Path, replaces: Path | None = None) -> Doubt:
        seen, good = self._seen[path], self._good.get(replaces or path, Version())
        if self._has_writer(path, seen.version):
            return Doubt.UNFINISHED
        if seen.version.text is good.text:
            return Doubt.WHOLE
        old, new = good.text, seen.version.text
        found = doubt_about(old, new, is_renamed=seen.is_renamed, has_grown=seen.has_grown)
        return Doubt.CUT if found is Doubt.SHORTER and self._is_other_beginning(path) else found

    def _is_other_beginning(self, path: Path) -> bool:
        """Only `.env` and the config often lose just their end: that is where a key is added."""
        is_beginning = self._good.get(path, Version()).text.startswith(self._text(path))
        return is_beginning and path not in self._setup.files

    def _read(self) -> _Reading:
        if self._reading is not None:
            return self._reading
        old, dotenv = self._setup, self._dotenv
        new = salvage_variables(old, self._sources, self._text(dotenv))
        lost = {dotenv: {*old.environment} - {*new.environment}}
        doubts = {dotenv: self._doubt(dotenv)}
        path = find_config(new.settings.config, old.directory)
        if old.config_path and new.settings.config == old.settings.config:
            path = path if old.config_path.is_file() else None
        if path:
            new, lost[path] = salvage_config(new, path, self._text(path))
            doubts[path] = self._doubt(path, old.config_path)
        new = with_demo(new)
        doubts = {path: self._weigh(path, found, new, lost[path]) for path, found in doubts.items()}
        self._reading = _Reading(new, doubts, bool(lost[dotenv]))
        return self._reading

    def _without(self, doubted: Path, reading: _Reading, current: Setup) -> _Reading:
        """What the other file says alone, so that one slow writer does not hold up both."""
        if doubted != self._dotenv:
            return replace(reading, setup=replace(reading.setup, config=current.config))
        (path,) = reading.doubts.keys() - {doubted}
        if self._text(path) == self._good.get(path, Version()).text:
            return replace(reading, setup=current)
        return replace(reading, setup=with_demo(salvage_config(current, path, self._text(path))[0]))

    def _weigh(self, path: Path, found: Doubt, new: Setup, lost: set[str]) -> Doubt:
        """Add to a doubt by what is missing: `lost` names whole sections, or variables."""
        old, is_in_place = self._setup, not self._seen[path].is_renamed
        if ends_as_before(self._good.get(path, Version()).text, self._text(path)):
            return max(found, Doubt.SHORTER) if "keys" in lost else found
        is_ragged = self._text(path).rstrip().endswith(":")
        if lost & {"keys", "AP_API_KEY"} or (is_in_place and (lost or is_ragged)):
            return max(found, Doubt.CUT)
        # Losing a guard at the end of a file is more likely a cut than an edit.
        if found is Doubt.SHORTER and loosens(old, new, is_open=False):
            return Doubt.CUT
        has_fewer_keys = path != self._dotenv and old.config.keys.keys() - new.config.keys.keys()
        return max(found, Doubt.SHORTER) if has_fewer_keys and is_in_place else found

    def _less(self, current: LoadedSetup, reading: _Reading) -> LoadedSetup | None:
        old, new = current.snapshot.setup, reading.setup
        stays_open = current.keys.is_open and not (new.config.keys or new.settings.api_key)
        is_sure = max(reading.doubts.values()) <= Doubt.NEW_ENDING
        texts = [self._text(path) for path in reading.doubts]

        def is_whole(secret: str) -> bool:
            is_at_an_end = any(text.endswith(secret) for text in texts)
            return is_sure and not (reading.has_lost_variables or is_at_an_end)

        keyed = with_keys_of(old, new) if current.keys.is_open else rotated(old, new, is_whole)
        try:
            setup = narrowed(keyed, new, is_open=stays_open)
            keys = Keyring(setup, may_be_open=stays_open)
        except ConfigError:  # The new secrets are the mistake, so they are left out.
            setup = narrowed(old, new, is_open=stays_open)
            keys = Keyring(setup, may_be_open=stays_open)
        if keys.is_open == current.keys.is_open and not differ_in_access(old, setup):
            return None
        has_login = current.snapshot.has_claude_login and not setup.config.keys
        snapshot = replace(current.snapshot, setup=setup, has_claude_login=has_login)
        return LoadedSetup(snapshot, current.toolkit, keys)
