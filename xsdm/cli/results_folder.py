"""The folder of a run. Results are built aside and swapped in, so it holds one run's, whole.

with results_folder(out, overwrite=True) as results:
    results.protect(inputs)
    results.reserve(["map.tif"])
    write(suitability, results.draft / "map.tif")
"""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from xsdm.cli.earlier_results import MANIFEST, earlier_results, results_in, write_manifest
from xsdm.cli.folder_swap import settle, swap
from xsdm.cli.result_names import contents, contents_and_sidecars
from xsdm.common.messages import listing, warn
from xsdm.io.drafts import draft_folder, has_rival, is_draft
from xsdm.io.lineage import Lineage
from xsdm.io.staging import naming_full_disk


@dataclass
class Results:
    """A run's results in the making. Names are paths within the folder, with forward slashes."""

    draft: Path
    """Where to write them."""
    _folder: Path
    _earlier: list[str]
    _inputs: Lineage = field(default_factory=Lineage)

    def protect(self, inputs: Lineage) -> None:
        """Refuse now if the run would replace or remove one of its inputs."""
        self._inputs = inputs
        self._check_inputs(self._earlier)

    def reserve(self, names: Collection[str]) -> None:
        """Refuse now, before the work, if one of these names is taken by a file of the user's."""
        self._check_inputs(names)
        fresh = (name for name in names if name not in self._earlier)
        taken = list(dict.fromkeys(filter(None, map(self._obstacle, fresh))))
        if taken:
            raise FileExistsError(
                f"The run would replace {listing(taken, 5)} in {self._folder}, which no earlier "
                "run wrote, or which has been changed since. Move it, or choose another --out."
            )

    def _check_inputs(self, names: Iterable[str]) -> None:
        for name in names:
            if source := self._inputs.input_at((self._folder / name).as_posix()):
                raise ValueError(
                    f"{source} is an input of this run, which would replace or remove {name} in "
                    f"{self._folder}. Choose another --out, or move the input."
                )

    def _obstacle(self, name: str) -> str | None:
        """What stands where the result would go, or where its species' folder would."""
        path = self._folder / name
        if path.parent.is_symlink() or path.parent.is_file():
            return path.parent.name
        if path.suffix == ".zarr" and path.is_dir() and not path.is_symlink():
            return name if contents(path) else None
        return name if os.path.lexists(path) else None

    def _publish(self) -> None:
        names = results_in(self.draft)
        write_manifest(self.draft)
        # The folder may have changed while the run worked.
        self._earlier = earlier_results(self._folder)
        self._check_inputs(self._earlier)
        self.reserve(names)
        affected = dict.fromkeys([*self._earlier, *names, MANIFEST])
        old = {path for name in affected for path in contents_and_sidecars(self._folder / name)}
        swap(self._folder, old, self.draft)
        if gone := sorted(_tops(self._earlier) - _tops(names)):
            warn(f"Removed the earlier run's {listing(gone)}, for which this run has no result.")


def _tops(names: Iterable[str]) -> set[str]:
    return {name.partition("/")[0] for name in names}


@contextmanager
def results_folder(out: Path, *, overwrite: bool) -> Iterator[Results]:
    """What the block writes replaces an earlier run's results in ``out``, if the block succeeds."""
    if out.is_file():
        raise FileExistsError(f"{out} is a file. --out names a folder.")
    folder = out.resolve()
    with naming_full_disk(out), ExitStack() as stack:
        for level in reversed([folder, *folder.parents]):
            if not level.exists():
                level.mkdir(exist_ok=True)
                stack.callback(_remove_if_empty, level)
        draft = stack.enter_context(draft_folder(folder, "run"))
        if has_rival(draft):
            raise FileExistsError(
                f"Another run is writing to {out}. Wait for it, or choose another --out."
            )
        settle(folder)
        if not overwrite and not all(map(is_draft, folder.iterdir())):
            raise FileExistsError(f"{out} is not empty. Choose another --out, or add --overwrite.")
        results = Results(draft, folder, earlier_results(folder))
        yield results
        results._publish()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
