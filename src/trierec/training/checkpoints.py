"""The state of each scorer's training on disk, from which a run that was killed goes on."""

import json
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from trierec.errors import TrieRecError
from trierec.files import replacing
from trierec.training import processes


@dataclass
class State:
    """Where one scorer's training stands.

    Attributes:
        steps: The length of its plan, which a time budget may have set.
        step: The steps taken.
        losses: Those of the unfinished round, which has taken `seconds` so far.
        records: One for each finished round.
        best: The number of the round whose weights are kept.
        leader: Each validation user's score in the round with the highest mean.
        finished: Whether the training has ended, with the best weights.
        tensors: By group: the `weights`, the `best` ones, and the state of each optimizer.
    """

    steps: int
    step: int = 0
    losses: list[float] = field(default_factory=list)
    seconds: float = 0.0
    records: list[dict[str, Any]] = field(default_factory=list)
    best: int = 0
    leader: list[float] | None = None
    finished: bool = False
    tensors: dict[str, dict[str, Tensor]] = field(default_factory=dict)


@dataclass(frozen=True)
class Checkpoints:
    """One file for each scorer of a run, in a folder that holds nothing else.

    Attributes:
        run: A hash of the data, the settings and the seed. It starts each name, so no run reads another's files.
        resume: Whether to go on from the files that are there.
    """

    folder: Path
    run: str
    resume: bool = False

    def __post_init__(self) -> None:
        runs = {path.name.partition(".")[0] for path in self.folder.glob("*.safetensors")}
        if self.resume and runs and self.run.partition(".")[0] not in runs:
            raise TrieRecError(
                f"{self.folder} is from a run with other data, settings, seed or number of processes. "
                "Repeat that run's command, or leave out --resume to start afresh."
            )

    def stage(self, name: str) -> "Checkpoints":
        """Return the checkpoints of one stage of the run, apart from others whose scorers have the same names."""
        return replace(self, run=f"{self.run}.{name}")

    def read(self, scorer: str) -> State | None:
        """Return a scorer's last state, if the run resumes and there is one."""
        return processes.from_leader(lambda: self._read(self._path(scorer))) if self.resume else None

    def write(self, scorer: str, state: State) -> None:
        """Replace a scorer's file in one rename."""
        if processes.rank():
            return
        tensors = {
            f"{group}/{name}": each.cpu().contiguous()
            for group, members in state.tensors.items()
            for name, each in members.items()
        }
        try:
            with replacing(self._path(scorer)) as draft:
                save_file(tensors, draft, {"state": json.dumps(vars(state) | {"tensors": {}})})
        except (OSError, SafetensorError) as error:
            raise TrieRecError(f"Cannot write to {self.folder}: {error}. Free some space, then add --resume.") from None

    def clear(self) -> None:
        """Delete the folder, once the model is saved."""
        shutil.rmtree(self.folder, ignore_errors=True)

    def _path(self, scorer: str) -> Path:
        return self.folder / f"{self.run}.{scorer}.safetensors"

    @staticmethod
    def _read(path: Path) -> State | None:
        if not path.is_file():
            return None
        try:
            with safe_open(path, "pt") as file:
                state, keys = State(**json.loads(file.metadata()["state"])), file.keys()
                for key in keys:
                    group, _, name = key.partition("/")
                    state.tensors.setdefault(group, {})[name] = file.get_tensor(key).clone()
        except SafetensorError:
            raise TrieRecError(f"{path} is damaged. Delete it, and that scorer is trained afresh.") from None
        return state
